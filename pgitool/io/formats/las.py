"""LAS and LAZ, through laspy, which trusts headers and reads a cut-off file as a shorter one."""

import io
import struct
from pathlib import Path

import laspy
import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Shape
from pgitool.io.checks import make_cloud
from pgitool.io.columns import named_columns
from pgitool.io.limits import MAX_EXPANSION, MAX_POINTS, check_limit
from pgitool.io.options import ReadOptions
from pgitool.io.problems import check_complete, cut_off, damaged, decoding

_BATCH_BYTES = 2**25
_RECORD_HEADER = 54  # The least that a variable-length record takes.


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    if not data.startswith(b"LASF"):
        raise ShapeError("does not start with 'LASF'; export it again as LAS, or correct its extension")
    with decoding("LAS"), np.errstate(invalid="ignore", over="ignore"):
        start, records = struct.unpack_from("<II", data, 96)
        if start > len(data) or records * _RECORD_HEADER > start:
            raise cut_off("its header is longer than the file")
        # The serial decoder: callers already keep every core busy.
        with laspy.open(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
            header = reader.header
            _check_size(data, header)
            batches = reader.chunk_iterator(_BATCH_BYTES // header.point_format.size)
            pieces = [_columns(batch) for batch in batches]
    check_complete(sum(len(piece[0]) for piece in pieces), header.point_count, "points")
    points, normals, colors = zip(*pieces, strict=True)
    return make_cloud(
        np.concatenate(points),
        *(None if part[0] is None else np.concatenate(part) for part in (normals, colors)),
    )


def _check_size(data: bytes, header: laspy.LasHeader) -> None:
    count, start = header.point_count, header.offset_to_point_data
    check_limit(count, MAX_POINTS, "points")
    if not count:
        raise ShapeError("declares no points; export it again")
    if not header.are_points_compressed:
        check_complete((len(data) - start) // header.point_format.size, count, "points")
        return
    # The decoder allocates the table of chunks unchecked, and ends the process if it cannot.
    (table,) = struct.unpack_from("<q", data, start)
    if table == -1:  # Written to a pipe: the table's place comes last.
        (table,) = struct.unpack_from("<q", data, len(data) - 8)
    if not start <= table <= len(data) - 8:
        raise cut_off("its table of compressed chunks is missing")
    if struct.unpack_from("<I", data, table + 4)[0] > len(data) or count > len(data) * MAX_EXPANSION:
        raise damaged("declares more points than its compressed data can hold")


def _columns(batch: laspy.ScaleAwarePointRecord) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    # Lower-case x, y and z are scaled and offset; X, Y and Z are the stored integers.
    names = [name.lower() if name in ("X", "Y", "Z") else name for name in batch.point_format.dimension_names]
    return named_columns(
        names, lambda which: np.stack([np.asarray(batch[names[at]]) for at in which], axis=1)
    )
