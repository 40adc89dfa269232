"""Part labels: from a file beside a shape, or from the shape's own file."""

import hashlib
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

_NUMBERS = re.compile(r"[\d\s,]+")


class LabelFile(NamedTuple):
    path: Path
    data: bytes

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def find_label_file(shape_file: Path) -> LabelFile | None:
    folder, stem = shape_file.parent, shape_file.stem
    candidates = [folder / f"{stem}_labels.txt", folder / f"{stem}.seg"]
    if folder.name == "points":
        candidates.append(folder.with_name("points_label") / f"{stem}.seg")
    found = [path for path in candidates if path.exists()]
    if len(found) > 1:
        raise ShapeError(f"{shape_file}: has part labels in both {found[0]} and {found[1]}; keep one")
    for path in found:
        with blaming(path):
            return LabelFile(path, file_bytes(path))
    return None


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
            lines = [line.strip() for line in file.data.decode("utf-8-sig").splitlines() if line.strip()]
        except UnicodeDecodeError:
            raise ShapeError("is not UTF-8 text; save it as that") from None
        if not lines or (file.path.suffix == ".txt" and _is_name(lines[0])):
            return _named_lists(lines, count, what)
        labels = _one_each(lines[0].replace(",", " ").split() if len(lines) == 1 else lines)
        if len(labels.values) == count:
            return labels
        if isinstance(shape, Mesh) and len(labels.values) == len(shape.vertices):
            return labels._replace(on_vertices=True)
        vertices = f" and {len(shape.vertices):,} vertices" if isinstance(shape, Mesh) else ""
        raise ShapeError(
            f"has {len(labels.values):,} labels, but its shape has {count:,} {what}{vertices}; mend it"
        )


def _one_each(words: list[str]) -> Labels:
    distinct, values = np.unique(np.array(words, np.dtypes.StringDType()), return_inverse=True)
    check_limit(len(distinct), MAX_PARTS, "different labels")
    names = [_canonical(word) for word in distinct.tolist()]
    kept = sorted({name for name in names if name is not None})
    return Labels(np.array([-1 if name is None else kept.index(name) for name in names])[values], kept)


def _canonical(word: str) -> str | None:
    """`3` for any spelling of that number, None for a negative one, and other words as they are."""
    try:
        number = float(word)
    except ValueError:
        if _NUMBERS.fullmatch(word):
            raise ShapeError(f"has the line {word[:40]!r}; write one label a line") from None
        return word
    if not number.is_integer():
        raise ShapeError(f"has the label {word[:40]}; write whole numbers or names")
    return None if number < 0 else str(int(number))


def _named_lists(lines: list[str], count: int, what: str) -> Labels:
    """Labeled PSB: a part's name, then its faces, counted from 1. Faces in no list are unlabelled."""
    names: list[str] = []
    values, part = np.full(count, -1), None
    for line in lines:
        if not _NUMBERS.fullmatch(line):
            if line not in names:
                names.append(line)
                check_limit(len(names), MAX_PARTS, "different labels")
            part = names.index(line)
            continue
        if part is None:
            raise ShapeError("starts with numbers; write a part's name, then its faces on the next line")
        numbers = np.array(line.replace(",", " ").split(), np.float64)
        if len(wrong := numbers[(numbers < 1) | (numbers > count)]):
            raise ShapeError(
                f"names number {wrong[0]:.0f}, but its shape has {what} 1 to {count:,}; label it again"
            )
        rows = numbers.astype(np.int64) - 1
        if len(twice := rows[(values[rows] >= 0) & (values[rows] != part)]):
            raise ShapeError(f"puts number {twice[0] + 1} in two parts; keep one")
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


def _is_name(line: str) -> bool:
    return not re.fullmatch(r"[-+.]?\d[-+\d.eE\s,]*", line)
