"""A screened Poisson surface through a cloud, by pymeshlab."""

import os
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

from pgitool.errors import PgiError
from pgitool.files import open_whole
from pgitool.geometry.frames import normalise
from pgitool.geometry.shapes import Cloud
from pgitool.writers.cloud import ReplaceIf

NORMAL_POINTS = 12
DEPTHS = (6, 11)  # of the octree, least and most


def require_meshlab() -> ModuleType:
    try:
        import pymeshlab
    except ImportError as error:
        raise PgiError(
            f"--mesh needs pymeshlab ({error})", "run `pip install pymeshlab` and install libGL"
        ) from error
    if not hasattr(pymeshlab.MeshSet, "generate_surface_reconstruction_screened_poisson"):
        raise PgiError(
            "pymeshlab could not load its filters", "on Debian run `apt install libgl1 libopengl0`"
        )
    return pymeshlab


def write_poisson_surface(path: Path, cloud: Cloud, replace_if: ReplaceIf = None) -> None:
    """Write a PLY mesh in the cloud's coordinates. Normals are estimated if the cloud has none."""
    meshlab = require_meshlab()
    xyz, center, scale = normalise(cloud.points)
    extras = {}
    if cloud.normals is not None and cloud.normals.any(axis=1).all():
        extras["v_normals_matrix"] = cloud.normals.astype(np.float64)
    if cloud.colors is not None:
        extras["v_color_matrix"] = np.pad(cloud.colors / 255, ((0, 0), (0, 1)), constant_values=1)
    meshes = meshlab.MeshSet()
    meshes.add_mesh(meshlab.Mesh(xyz.astype(np.float64), **extras))
    try:
        if "v_normals_matrix" not in extras:
            meshes.compute_normal_for_point_clouds(k=NORMAL_POINTS)
        depth = int(np.clip(np.ceil(np.log2(len(xyz)) / 2) + 1, *DEPTHS))
        meshes.generate_surface_reconstruction_screened_poisson(depth=depth, preclean=True, threads=1)
        surface = meshes.current_mesh()
        colors = {"v_color_matrix": surface.vertex_color_matrix()} if cloud.colors is not None else {}
        meshes.add_mesh(
            meshlab.Mesh(surface.vertex_matrix() * scale + center, surface.face_matrix(), **colors)
        )
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "surface.ply")
            meshes.save_current_mesh(os.fspath(file))
            with open_whole(path, replace_if) as output:
                output.write(file.read_bytes())
    except meshlab.PyMeshLabException as error:
        raise PgiError(f"{path}: pymeshlab found no surface ({error})", "drop --mesh") from error
