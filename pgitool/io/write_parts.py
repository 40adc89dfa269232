"""Part labels to files that `sample` reads back: a coloured PLY, and a label file for the original."""

import colorsys
from pathlib import Path

import numpy as np

from pgitool.files import write_whole
from pgitool.geometry.shapes import Cloud, Labels, Mesh, Shape
from pgitool.geometry.surface import GOLDEN
from pgitool.io.write import cloud_columns
from pgitool.io.write_ply import ply_bytes

PALETTE = (
    *("3f8fe0", "f7952e", "45b860", "e5484d", "a36fe0", "f2d338", "35c9cf", "f58fc4"),
    *("9c6644", "27478f", "b9e66b", "1d6b4f", "8c1d55", "bfd9ff", "ffd9b0", "45454d"),
)
GREY = (170, 170, 170)


def _numbered(names: list[str]) -> bool:
    return all(name.isdecimal() for name in names)


def label_file(folder: Path, stem: str, names: list[str]) -> Path:
    """Parts known by number go in a `.seg` file, and parts with names in Labeled PSB's form."""
    named = not any(name.isdecimal() for name in names)
    return folder / (f"{stem}_labels.txt" if named else f"{stem}.seg")


def write_label_file(path: Path, labels: Labels) -> None:
    if path.suffix == ".seg":
        lines = np.array([*labels.names, "-1"], object)[labels.values].tolist()
    else:
        rows = [np.flatnonzero(labels.values == part) + 1 for part in range(len(labels.names))]
        lists = [
            (name, " ".join(map(str, some.tolist()))) for name, some in zip(labels.names, rows, strict=True)
        ]
        lines = [line for pair in lists if pair[1] for line in pair]
    write_whole(path, "\n".join([*lines, ""]).encode())


def part_colours(count: int) -> np.ndarray:
    """[count + 1, 3] uint8. The last is grey, so that the label -1 finds it."""
    # Golden steps of hue keep any number of further parts apart.
    more = [colorsys.hsv_to_rgb(part * GOLDEN % 1, 0.9, 170) for part in range(count - len(PALETTE))]
    return np.array([*(tuple(bytes.fromhex(code)) for code in PALETTE[:count]), *more, GREY], np.uint8)


def coloured_ply(shape: Shape, labels: Labels) -> bytes:
    """Binary PLY in source coordinates. Each triangle or cloud point has a colour and a `label`."""
    parts = labels.values if shape.listed is None else labels.values[shape.listed.rows]
    numbers = (
        [int(name) for name in labels.names] if _numbered(labels.names) else list(range(len(labels.names)))
    )
    marks = dict(zip(("red", "green", "blue"), part_colours(len(numbers))[parts].T, strict=True))
    marks["label"] = np.array([*numbers, -1], np.int32)[parts]
    comments = [f"part {number} {name}" for number, name in zip(numbers, labels.names, strict=True)]
    if isinstance(shape, Mesh):
        vertices = cloud_columns(Cloud(shape.vertices.astype(np.float64)))
        return ply_bytes(vertices, shape.faces, marks, comments)
    columns = cloud_columns(Cloud(shape.points.astype(np.float64), shape.normals))
    return ply_bytes(columns | marks, comments=comments)


def write_coloured(path: Path, shape: Shape, labels: Labels) -> None:
    write_whole(path, coloured_ply(shape, labels))
