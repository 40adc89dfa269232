"""Part labels: from a file beside a shape, or from the shape's own file."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.sampling import Sample
from pgitool.geometry.shapes import Labels, Mesh, Shape
from pgitool.io.files import file_bytes
from pgitool.io.limits import MAX_PARTS, check_limit
from pgitool.io.problems import blaming, impostor

_NUMBERS = re.compile(r"[-+.\d][-+.\deE\s,]*")
_ENDINGS = ("_labels.txt", "_Labels.txt", "_labels.TXT", "_LABELS.TXT", ".seg", ".SEG")
_HEADERS = ("label", "labels", "part", "parts", "seg")
_FEW = 32  # faces or points, each of which may well be a part of its own


class LabelFile(NamedTuple):
    path: Path
    data: bytes

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def find_label_file(shape_file: Path) -> LabelFile | None:
    folder, stem = shape_file.absolute().parent, shape_file.stem
    candidates = [f"{folder}/{stem}{ending}" for ending in _ENDINGS] + [f"{shape_file}.seg"]
    if folder.name == "points":
        candidates.append(f"{folder}_label/{stem}.seg")
    found = [Path(path) for path in candidates if os.access(path, os.F_OK)]
    if not found:
        return None
    with blaming(found[0]):
        if other := next((path for path in found if not path.samefile(found[0])), None):
            raise ShapeError(f"labels the same shape as {other}; keep one")
        return LabelFile(found[0], file_bytes(found[0]))


def element_count(shape: Shape) -> int:
    """The faces of a mesh, or points of a cloud, as its file lists them."""
    if shape.listed is not None:
        return shape.listed.size
    return len(shape.faces if isinstance(shape, Mesh) else shape.points)


def read_labels_of(shape: Shape, file: LabelFile | None) -> Labels | None:
    """The labels in `file`, checked against `shape`, or else those that came with the shape."""
    if file is None:
        return shape.labels
    count, what = element_count(shape), "faces" if isinstance(shape, Mesh) else "points"
    with blaming(file.path):
        if problem := impostor(file.data):
            raise ShapeError(problem)
        try:
            text = file.data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ShapeError("is not UTF-8 text; save it as that") from None
        lines = [line for raw in text.splitlines() if (line := raw.strip(' \t,;[]"')) and line[0] != "#"]
        if len(lines) == 1 and not _is_name(lines[0]):
            lines = lines[0].replace(",", " ").split()
        may_list = file.path.suffix.lower() == ".txt" and (not lines or _is_name(lines[0]))
        if may_list and all(_is_name(line) == (at % 2 == 0) for at, line in enumerate(lines)):
            return _named_lists(lines, count, what)
        vertices = len(shape.vertices) if isinstance(shape, Mesh) else count
        header = (
            len(lines) > 1
            and _is_name(lines[0])
            and (lines[0] in _HEADERS or not any(map(_is_name, lines[1:])))
        )
        if len(words := lines[header:]) in (count, vertices):
            return _one_each(words)._replace(on_vertices=len(words) != count)
        if may_list:
            return _named_lists(lines, count, what)
        also = f" and {vertices:,} vertices" if isinstance(shape, Mesh) else ""
        raise ShapeError(f"has {len(words):,} labels, but its shape has {count:,} {what}{also}; mend it")


def _is_name(line: str) -> bool:
    return not _NUMBERS.fullmatch(line)


def _numbers(line: str) -> np.ndarray:
    try:
        numbers = np.array(line.replace(",", " ").split(), np.float64)
        if np.isfinite(numbers).all() and (numbers == np.floor(numbers)).all():
            return numbers
    except ValueError:
        pass
    raise ShapeError(f"has the line {line[:40]!r}; write whole numbers, or names")


def _one_each(words: list[str]) -> Labels:
    distinct, values = np.unique(np.array(words, np.dtypes.StringDType()), return_inverse=True)
    check_limit(len(distinct), MAX_PARTS, "different labels")
    if len(distinct) == len(words) > _FEW:
        raise ShapeError("has no two lines alike; write one label a line, and nothing else")
    names = [_canonical(word) for word in distinct.tolist()]
    kept = sorted({name for name in names if name is not None})
    return Labels(np.array([-1 if name is None else kept.index(name) for name in names])[values], kept)


def _canonical(word: str) -> str | None:
    """`3` for any spelling of that number, None for a negative one, and names as they are."""
    if _is_name(word):
        return word
    if len(numbers := _numbers(word)) != 1:
        raise ShapeError(f"has the line {word[:40]!r}; write one label a line")
    return None if numbers[0] < 0 else str(int(numbers[0]))


def _named_lists(lines: list[str], count: int, what: str) -> Labels:
    """Labeled PSB: a part's name, then its faces, counted from 1. Faces in no list are unlabelled."""
    names: list[str] = []
    values, part = np.full(count, -1), None
    for line in lines:
        if _is_name(line):
            if line not in names:
                names.append(line)
                check_limit(len(names), MAX_PARTS, "different labels")
            part = names.index(line)
            continue
        if part is None:
            raise ShapeError("starts with numbers; write a part's name, then its faces on the next line")
        numbers = _numbers(line)
        if len(wrong := numbers[(numbers < 1) | (numbers > count)]):
            raise ShapeError(
                f"names number {wrong[0]:.0f}, but its shape has {what} 1 to {count:,}; label it again"
            )
        rows = numbers.astype(np.int64) - 1
        if len(twice := rows[values[rows] >= 0]):
            raise ShapeError(f"puts number {twice[0] + 1} in two parts, or on two lines; keep one")
        values[rows] = part
    if (values < 0).all():
        raise ShapeError(f"labels none of its shape's {count:,} {what}; label it again, or remove the file")
    return Labels(values, names)


def sampled_labels(shape: Shape, labels: Labels, sample: Sample) -> np.ndarray:
    """For each point of `sample`, its place in `labels.names`, or -1."""
    if labels.on_vertices and isinstance(shape, Mesh):
        corners = shape.faces[sample.origin]
        nearest = np.square(shape.vertices[corners] - sample.points[:, None]).sum(axis=2).argmin(axis=1)
        return labels.values[corners[np.arange(len(corners)), nearest]]
    return labels.values[sample.origin if shape.listed is None else shape.listed.rows[sample.origin]]
