"""Telling shape files from everything else that lies in a data set's folders."""

import re
from pathlib import Path

from pgitool.errors import ShapeError
from pgitool.io.columns import POINT_LINE
from pgitool.io.files import file_bytes
from pgitool.io.problems import impostor
from pgitool.io.read import READERS

LIST_OR_NOTES = "list or notes"
_SYSTEM = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "lost+found"}
_README = re.compile(r"(read_?me|licen[cs]e|copying|changelog|citation)(?![a-z])")
_KINDS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".tga", ".tif", ".tiff", ".webp", ".dds"), "image"),
    **dict.fromkeys((".zip", ".gz", ".tar", ".tgz", ".7z", ".rar", ".xz", ".bz2"), "archive"),
    ".drc": "Draco-compressed (not read)",
    ".mtl": "material",
    ".seg": "part labels",
}
_ANY_TEXT = (".txt", ".csv", ".tsv", ".asc")  # Only the content says whether these hold points.
_HEAD = 8192


def suffix_of(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > 0 else ""


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's or a tool's own."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM


def folder_kind(names: set[str]) -> str | None:
    """What a folder with these entries is, if it is one that pgitool writes."""
    if not names.isdisjoint(("zarr.json", ".zgroup", ".zarray")):
        return "store"
    return "run folder" if "run.json" in names else None


def file_kind(folder: Path, name: str) -> str | None:
    """What a file is, or None if it is to be read as a shape."""
    suffix = suffix_of(name)
    if suffix in READERS and suffix not in _ANY_TEXT:
        return None
    lower = name.lower()
    if _README.match(lower) and not (suffix in READERS and _may_hold_points(folder / name, lines=8)):
        return "README or licence"
    if lower.endswith("_labels.txt"):
        return "part labels"
    if suffix in READERS:
        return None if _may_hold_points(folder / name) else LIST_OR_NOTES
    return _KINDS.get(suffix, suffix or "no extension")


def _may_hold_points(path: Path, lines: int = 1) -> bool:
    """Whether `lines` lines look like points. A file that cannot be judged is kept, and fails later."""
    try:
        head = file_bytes(path, _HEAD)
    except (OSError, ShapeError):
        return lines == 1
    if impostor(head) or b"\0" in head:
        return lines == 1
    return any(count >= lines for count, _ in enumerate(POINT_LINE.finditer(head), 1))
