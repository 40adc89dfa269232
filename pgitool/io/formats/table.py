"""Text with one point a line: XYZ, PTS, CSV and their kin."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Cloud, Shape
from pgitool.io.checks import make_labels
from pgitool.io.columns import are_normals, taken_cloud, unnamed_cloud
from pgitool.io.formats.table_layout import Layout, find_layout
from pgitool.io.options import ReadOptions
from pgitool.io.problems import check_complete, cut_off
from pgitool.io.text import Rows, scan
from pgitool.io.tokenizer import WORD

_NUMBER_LIKE = re.compile(rb"[-+.]?\d")
_FEWEST_NUMBERED = 8  # Fewer points than this may count upwards in x by chance.


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    layout = find_layout(data)
    rows = _point_rows(scan(data, layout.start, layout.dialect), layout)
    width = int(np.bincount(rows.widths).argmax())
    if rows.widths[-1] < rows.widths[:-1].min(initial=width) and data[-1:] not in b"\r\n,;\t|":
        raise cut_off("its last line is shorter than the others")
    names = layout.names
    if len(names) + 1 == width and _is_row_name(rows):  # R leaves that column out of the header.
        names = ["", *names]
    if names and layout.dialect.delimited and (len(names) >= width or width < 2 * len(names) - 1):
        # Cells at the end of a row may be empty.
        rows.refuse(rows.widths > max(len(names), width), f"has more values than the {len(names)} columns")
        return taken_cloud(names, rows.columns)
    if names and layout.dialect.delimited and (rows.values == np.floor(rows.values)).all():
        raise ShapeError(
            f"has {width} values a row under {len(names)} names, as if commas also marked decimals; "
            "save it with decimal points"
        )
    if (odd := rows.widths != width).any():
        found = rows.widths[odd.argmax()]
        rows.refuse(odd, f"has {found} value{'s' * int(found != 1)} where most lines have {width}")
    if 0 < len(names) <= width:
        return taken_cloud(names, rows.columns)
    cloud = _unnamed(rows, width)
    # ShapeNetPart's rows: a point, its normal and its part.
    if width == 7 and path.suffix.lower() in (".txt", ".pts") and _normals_follow(rows):
        return replace(cloud, labels=make_labels(rows.values[6::7]))
    return cloud


def _normals_follow(rows: Rows) -> bool:
    return not _is_row_name(rows) and are_normals(rows.values.reshape(-1, 7)[:: len(rows) // 4096 + 1, 3:6])


def _point_rows(rows: Rows, layout: Layout) -> Rows:
    """Without lines of words alone, such as a header given again, and the counts that start each scan."""
    if not len(rows):
        raise ShapeError("has no points under its header; export it again")
    declared = layout.declared
    keep = np.ones(len(rows), bool)
    if (rows.values == WORD).any():
        keep = np.logical_or.reduceat(rows.values != WORD, rows.starts)
        # Numbers in a form that is not understood are words too, and must not vanish.
        wordy = np.flatnonzero(~keep)
        keep[wordy] = [_holds_digits(rows, row) for row in wordy.tolist()]
    if declared is not None:
        counts = rows.values[rows.starts]
        is_count = (rows.widths == 1) & (counts == np.floor(counts)) & (counts >= 0) & (counts < 2**53)
        declared += int(counts[is_count].sum())
        keep &= ~is_count
        check_complete(int(keep.sum()), declared, "points")
    if not keep.any():
        raise ShapeError("has no points under its header; export it again")
    return rows if keep.all() else rows.select(keep)


def _holds_digits(rows: Rows, row: int) -> bool:
    start = int(rows.offsets[row])
    line = rows.data[start : start + 200].splitlines()[0]
    return len(re.findall(rb"(?<![A-Za-z_:\d])\d+", line)) >= 3


def _is_row_name(rows: Rows) -> bool:
    """Whether the first column names or numbers the points."""
    first = rows.values[rows.starts]
    if (first == WORD).all():
        return not _NUMBER_LIKE.match(rows.data, int(rows.offsets[0]))
    with np.errstate(invalid="ignore"):
        return len(first) >= _FEWEST_NUMBERED and first[0] % 1 == 0 and bool((np.diff(first) == 1).all())


def _unnamed(rows: Rows, width: int) -> Cloud:
    skip = int(width > 3 and _is_row_name(rows))
    table = rows.values.reshape(-1, width)[:, skip:]
    if width < 3 or (table[:, :3] == WORD).any():
        rows.columns(range(skip, skip + 3))  # Raises, naming the line.
    return unnamed_cloud(table)
