"""NumPy's archives of named arrays: one cloud, or one mesh."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Shape
from pgitool.io.checks import make_mesh
from pgitool.io.columns import COLOR_ARRAYS, NORMAL_ARRAYS, POINT_ARRAYS, as_table, taken_cloud, unnamed_cloud
from pgitool.io.formats.npy import array_cloud, parse_array
from pgitool.io.limits import MAX_FILE_BYTES, check_limit
from pgitool.io.options import ReadOptions
from pgitool.io.problems import damaged, decoding

_FACE_ARRAYS = ("faces", "triangles", "f")


class _Archive:
    """Arrays by lower-case name. Only those asked for are unpacked, so that pickled extras do no harm."""

    def __init__(self, data: bytes) -> None:
        with decoding("NPZ"):
            self.zip = zipfile.ZipFile(io.BytesIO(data))
        self.members = {info.filename.lower().removesuffix(".npy"): info for info in self.zip.infolist()}

    def get(self, name: str) -> np.ndarray:
        check_limit(self.members[name].file_size, MAX_FILE_BYTES, "unpacked bytes")
        with decoding("NPZ"):
            return parse_array(self.zip.read(self.members[name]))

    def first(self, names: Sequence[str]) -> np.ndarray | None:
        return next((self.get(name) for name in names if name in self.members), None)


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    archive = _Archive(data)
    names = list(archive.members)
    points = archive.first(names if len(names) == 1 else POINT_ARRAYS)
    if points is None and {"x", "y", "z"} <= {*names}:
        with decoding("NPZ"):
            return taken_cloud(names, lambda which: _stack([archive.get(names[at]) for at in which]))
    if points is None:
        raise ShapeError(f"has no array that is clearly the points, only {names[:12]}; name it 'points'")
    if points.dtype.names:
        return array_cloud(points)

    table = as_table(points)
    faces = archive.first(_FACE_ARRAYS)
    if faces is not None and faces.size:
        if faces.ndim != 2 or faces.dtype.kind not in "fiu":
            raise damaged(f"has faces of shape {faces.shape} and type {faces.dtype}, not (faces, 3) integers")
        return make_mesh(table[:, :3], faces.ravel(), np.full(len(faces), faces.shape[1]))
    normals, colors = archive.first(NORMAL_ARRAYS), archive.first(COLOR_ARRAYS)
    return unnamed_cloud(table, normals, colors)


def _stack(columns: list[np.ndarray]) -> np.ndarray:
    return np.stack([column.ravel() for column in columns], axis=1, dtype=np.float64)
