"""The Point Cloud Library's PCD, in its three encodings."""

import re
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Cloud, Shape
from pgitool.io.checks import make_cloud
from pgitool.io.columns import named_columns
from pgitool.io.limits import MAX_EXPANSION, MAX_HEADER_BYTES, MAX_POINTS, check_limit
from pgitool.io.options import ReadOptions
from pgitool.io.problems import check_complete, damaged, decoding
from pgitool.io.text import scan

_DATA = re.compile(rb"[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(\r\n|\n|\r|\Z)", re.IGNORECASE)

Column = Callable[[int], np.ndarray]  # A field's first value for each point, by the field's number.


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    end = _DATA.search(data, 0, MAX_HEADER_BYTES)
    if not end:
        raise ShapeError("is cut off or not a PCD file: its header has no DATA line; export it again")
    lines = map(str.split, data[: end.start()].decode("utf-8-sig", "replace").lower().splitlines())
    header = {words[0]: words[1:] for words in lines if words}
    with decoding("PCD"):
        names = header["fields"]
        repeats = [int(count) for count in header.get("count", ["1"] * len(names))]
        kinds = zip(names, header["type"], header["size"], repeats, strict=True)
        types = [np.dtype(f"<{kind}{size}") for _, kind, size, _ in kinds]
        if "points" in header:
            count = int(header["points"][0])
        else:
            count = int(header["width"][0]) * int(header.get("height", "1")[0])
    check_limit(count, MAX_POINTS, "points")
    if not count:
        raise ShapeError("declares no points; export it again")
    if not names or not 0 < min(repeats) <= max(repeats) <= len(data) * MAX_EXPANSION:
        raise damaged("has FIELDS or COUNT that are not valid")
    if any(dtype.kind not in "fiu" for dtype in types):
        raise damaged("has a TYPE other than F, I or U")

    encoding = end[1].decode().lower()
    if encoding == "ascii":
        column = _text(data, end.end(), count, repeats)
    elif encoding in ("binary", "binary_compressed"):
        column = _binary(data, end.end(), count, types, repeats, compressed=encoding != "binary")
    else:
        raise damaged(f"has the unknown encoding {encoding!r}")
    return _cloud(names, column, packed_colors=encoding != "ascii")


def _text(data: bytes, start: int, count: int, repeats: list[int]) -> Column:
    rows = scan(data, start)
    check_complete(len(rows), count, "points")
    rows.refuse(np.arange(len(rows)) >= count, f"comes after the {count:,} points that the header declares")
    rows.refuse(rows.widths != sum(repeats), f"does not have the {sum(repeats)} values that the header names")
    return lambda field: rows.columns([sum(repeats[:field])])[:, 0]


def _binary(
    data: bytes, start: int, count: int, types: list[np.dtype], repeats: list[int], compressed: bool
) -> Column:
    sizes = [dtype.itemsize * repeat for dtype, repeat in zip(types, repeats, strict=True)]
    if compressed:  # Stored field by field, not point by point.
        body = _decompress(data, start, count * sum(sizes))
        return lambda field: np.ndarray(
            count, types[field], body, count * sum(sizes[:field]), (sizes[field],)
        )
    check_complete((len(data) - start) // sum(sizes), count, "points")
    return lambda field: np.ndarray(count, types[field], data, start + sum(sizes[:field]), (sum(sizes),))


def _decompress(data: bytes, start: int, size: int) -> bytes:
    import lzf

    with decoding("PCD"):
        stored, declared = struct.unpack_from("<II", data, start)
        check_complete(len(data) - start - 8, stored, "compressed bytes")
        plausible = declared == size <= stored * MAX_EXPANSION
        body = lzf.decompress(data[start + 8 : start + 8 + stored], size) if plausible else None
    if body is None or len(body) != size:
        raise damaged("has compressed data that does not match its header")
    return body


def _cloud(names: list[str], column: Column, packed_colors: bool) -> Cloud:
    with np.errstate(invalid="ignore"):
        points, normals, colors = named_columns(names, lambda which: np.stack([*map(column, which)], axis=1))
    packed = next((column(at) for at, name in enumerate(names) if name in ("rgb", "rgba")), None)
    if packed is not None and not packed_colors:  # As text: the four bytes as one integer, or as one float.
        with np.errstate(invalid="ignore", over="ignore"):
            whole = (packed == np.floor(packed)).all() and 0 <= packed.min() <= packed.max() < 2**32
            packed = packed.astype("<u4" if whole else "<f4")
    if packed is not None and packed.itemsize == 4:
        colors = np.ascontiguousarray(packed).view(np.uint8).reshape(-1, 4)[:, 2::-1]
    return make_cloud(points, normals, colors)
