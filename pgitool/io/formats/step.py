"""STEP: solids and faces meshed by Open CASCADE, through cascadio, in millimetres."""

from dataclasses import replace
from pathlib import Path

from pgitool.geometry.shapes import Mesh, Shape
from pgitool.io.formats import gltf
from pgitool.io.isolated import isolated
from pgitool.io.options import ReadOptions
from pgitool.io.problems import cut_off, damaged

# A triangle strays from its surface by this share of its edge, and turns by these radians, at any scale.
TOLERANCES = {"tol_linear": 0.01, "tol_relative": True, "tol_angular": 0.3}


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    if b"ISO-10303-21" in data[:4096] and b"END-ISO-10303-21" not in data:
        raise cut_off("its last line is missing")
    if not (scene := isolated("STEP", _meshed, data)):
        raise damaged("is not valid STEP, or holds no surface")
    mesh = gltf.read(scene, path, options)
    if not isinstance(mesh, Mesh):
        raise damaged("holds no surface")
    return replace(mesh, vertices=mesh.vertices * 1000)


def _meshed(data: bytes) -> bytes:
    """As GLB, in metres."""
    import cascadio

    return cascadio.load(data, use_parallel=False, **TOLERANCES)  # type: ignore[arg-type]
