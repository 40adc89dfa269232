"""Wavefront OBJ. Only geometry is read; materials and textures are never opened."""

from pathlib import Path

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Cloud, Shape
from pgitool.io.checks import make_cloud, make_mesh
from pgitool.io.options import ReadOptions
from pgitool.io.problems import cut_off
from pgitool.io.text import Dialect, Rows, runs, scan, text_start

_DIALECT = Dialect(join=b"\\", suffix=b"/")  # Of a corner v/vt/vn, only v matters.


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    rows = scan(data, text_start(data), _DIALECT)
    vertex_rows, face_rows = rows.starting(b"v"), rows.starting(b"f")
    if not len(vertex_rows):
        raise ShapeError("has no vertex lines (v x y z); export it again as Wavefront OBJ")
    vertices = rows.columns((1, 2, 3), vertex_rows)
    if not len(face_rows):
        return _cloud(rows, vertex_rows, vertices)

    sizes = rows.widths[face_rows].astype(np.int64) - 1
    if sizes[-1] < 3 and face_rows[-1] == len(rows) - 1:
        raise cut_off("it ends part-way through a face")
    corners = rows.values[runs(rows.starts[face_rows] + 1, sizes)]
    if (relative := corners < 0).any():
        so_far = np.repeat(np.searchsorted(vertex_rows, face_rows), sizes)
        relative &= corners + so_far >= 0  # The others stay as written, for the message.
        corners[relative] += so_far[relative] + 1
    return make_mesh(vertices, corners, sizes, base=1)


def _cloud(rows: Rows, vertex_rows: np.ndarray, points: np.ndarray) -> Cloud:
    if len(rows.starting(b"cstype")):
        raise ShapeError("holds free-form curves or surfaces, which are not read; export it as polygons")
    if len(rows.starting(b"vt")) and not len(rows.starting(b"p")):
        raise cut_off("it has texture coordinates but no faces")
    normal_rows = rows.starting(b"vn")
    normals = rows.columns((1, 2, 3), normal_rows) if len(normal_rows) == len(points) else None
    colors = rows.columns((4, 5, 6), vertex_rows) if (rows.widths[vertex_rows] == 7).all() else None
    return make_cloud(points, normals, colors)
