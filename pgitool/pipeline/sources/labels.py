"""The `--labels` file: rows of name, class and split."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pgitool.errors import PgiError
from pgitool.io.names import composed, name_key
from pgitool.pipeline.sources.splits import split_named
from pgitool.report import log

_HEADINGS = (
    (
        "name",
        "filename",
        "file",
        "path",
        "filepath",
        "objectpath",
        "shape",
        "model",
        "mesh",
        "objectid",
        "id",
    ),
    ("class", "classname", "label", "category"),
    ("split", "set", "subset", "partition"),
)
_TITLE_LINES = 20  # How far down a header is looked for.


class Label(NamedTuple):
    label: str | None
    split: str | None


class Labels(dict[str, Label]):
    """Rows by name. It knows its file, so that the file is never taken for a shape."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path


def read_labels(path: str | Path) -> Labels:
    """Read a CSV file of name, class and optionally split, in that order or under a header."""
    path = Path(path)
    try:
        rows = list(_rows(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise PgiError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise PgiError(f"{path}: is not CSV in UTF-8 ({error}); save it as 'CSV UTF-8'") from error

    first, columns = _layout([cells for _, cells in rows[:_TITLE_LINES]])
    labels = Labels(path)
    for line, cells in rows[first:]:
        if first and cells == rows[first - 1][1]:  # Files joined end to end repeat their header.
            continue
        name, label, split = (cells[at] if at is not None and at < len(cells) else "" for at in columns)
        where = f"{path}: line {line}"
        if not name or len(cells) < 2:
            raise PgiError(f"{where} lacks a name or a class; write each row as name,class,split")
        if split and not split_named(split):
            raise PgiError(f"{where} has the split {split!r}; use train, val, test or nothing")
        if split_named(label):
            raise PgiError(
                f"{where} has the class {label!r}, which is a split; add a header: name,class,split"
            )
        row = Label(label or None, split_named(split))
        if labels.setdefault(name_key(name), row) != row:
            raise PgiError(f"{where} gives {name!r} a second class or split; keep one row for it")
    if not labels:
        raise PgiError(f"{path}: has no rows; write each row as name,class,split")
    classes = {row.label for row in labels.values() if row.label}
    spellings = Counter(name.casefold() for name in classes)
    if alike := sorted(name for name in classes if spellings[name.casefold()] > 1):
        log.warning("%s: %s differ only in case, and are kept as separate classes", path, alike[:12])
    return labels


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells of the rows that hold something."""
    lines = text.split("\n", 200)[:200]
    delimiter = max("\t;,|", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [composed(cell.strip()) for cell in row]
        if any(cells) and not re.match(r"#(\s|$)|sep=", cells[0]):
            yield reader.line_num, cells


def _layout(rows: list[list[str]]) -> tuple[int, list[int | None]]:
    """The first row of data, and the columns of name, class and split."""
    for number, cells in enumerate(rows):
        plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        columns = [next((plain.index(word) for word in words if word in plain), None) for words in _HEADINGS]
        if columns[0] is not None and columns[1:] != [None, None]:
            return number + 1, columns
    titles = next((number for number, cells in enumerate(rows) if any(cells[1:])), 0)
    return titles, [0, 1, 2]
