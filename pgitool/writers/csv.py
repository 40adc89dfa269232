"""Tables for spreadsheets."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from pgitool.files import write_whole

FORMULA_STARTS = ("=", "+", "-", "@", "'")  # and the apostrophe itself, so that taking one off is exact


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would run gets an apostrophe before it. Excel needs the mark to see UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) for cell in row] for row in rows)
    write_whole(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
