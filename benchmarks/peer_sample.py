"""What a user would write without pgitool: `python peer_sample.py FOLDER OUT.npy WORKERS`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import point_cloud_utils as pcu
import trimesh

POINTS = 1024


def sample(path):
    mesh = trimesh.load(path, process=False, force="mesh")
    vertices, faces = np.asarray(mesh.vertices), np.asarray(mesh.faces)
    face, weights = pcu.sample_mesh_poisson_disk(vertices, faces, POINTS, random_seed=1)
    keep = np.resize(np.random.default_rng(0).permutation(len(face)), POINTS)
    points = pcu.interpolate_barycentric_coords(faces, face[keep], weights[keep], vertices)
    points -= points.mean(axis=0)
    normals = trimesh.triangles.cross(vertices[faces[face[keep]]])
    return np.hstack([points / np.linalg.norm(points, axis=1).max(), trimesh.unitize(normals)]).astype(
        np.float32
    )


if __name__ == "__main__":
    with ProcessPoolExecutor(int(sys.argv[3])) as pool:
        np.save(sys.argv[2], list(pool.map(sample, sorted(Path(sys.argv[1]).rglob("*.off")), chunksize=4)))
