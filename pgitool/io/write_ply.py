"""Binary PLY."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

TYPES = {"float32": "float", "float64": "double", "uint8": "uchar", "int32": "int"}

Columns = Mapping[str, np.ndarray]


def records(columns: Columns) -> np.ndarray:
    """The columns side by side, little-endian."""
    layout = [(name, values.dtype.newbyteorder("<"), values.shape[1:]) for name, values in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=np.dtype(layout))


def ply_bytes(
    vertices: Columns,
    triangles: np.ndarray | None = None,
    on_triangles: Columns | None = None,
    comments: Iterable[str] = (),
) -> bytes:
    """A file of `vertices` and, for a mesh, of [F, 3] `triangles` with their own properties."""

    def properties(columns: Columns) -> list[str]:
        return [f"property {TYPES[values.dtype.name]} {name}" for name, values in columns.items()]

    lines = ["ply", "format binary_little_endian 1.0"]
    lines += ["comment " + re.sub("[\x00-\x1f]", " ", comment) for comment in comments]
    body = [records(vertices)]
    lines += [f"element vertex {len(body[0])}", *properties(vertices)]
    if triangles is not None:
        lines += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
        lines += properties(on_triangles or {})
        corners: Columns = {
            "size": np.full(len(triangles), 3, np.uint8),
            "corners": triangles.astype(np.int32),
        }
        body.append(records({**corners, **(on_triangles or {})}))
    return b"".join(["\n".join([*lines, "end_header\n"]).encode(), *(part.data for part in body)])
