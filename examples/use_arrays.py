"""Sample, encode and upsample a mesh that is held in arrays, with no file and no store.

python examples/use_arrays.py
"""

import numpy as np

import pgitool

# A pyramid in map coordinates, far from the origin.
corners = [(-115, -115, 0), (115, -115, 0), (115, 115, 0), (-115, 115, 0), (0, 0, 146)]
vertices = np.add(corners, (320_000, 3_318_000, 60))
faces = [(0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4), (0, 2, 1), (0, 3, 2)]

sample = pgitool.sample_mesh(vertices, faces, points=256)
pgi = pgitool.encode_points(sample.points)
error = np.abs(pgi.image * pgi.scale + pgi.center - sample.points[pgi.index]).max()
print(f"image {pgi.image.shape}, within {error:.0e} of its points")
print(f"normals {sample.normals[pgi.index].shape}")  # the index lays out anything that the points have

dense = pgitool.upsample_points(sample.points, ratio=4)
print(f"upsampled {dense.shape}")
