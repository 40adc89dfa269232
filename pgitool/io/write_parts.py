"""Part labels to files that `sample` reads back: a coloured PLY, and a label file for the original."""

import colorsys
from pathlib import Path

import numpy as np

from pgitool.files import write_whole
from pgitool.geometry.shapes import Labels, Mesh, Shape
from pgitool.geometry.surface import GOLDEN

GREY = (128, 128, 128)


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


def write_coloured(path: Path, shape: Shape, labels: Labels) -> None:
    """Binary PLY in source coordinates. Each triangle or cloud point has a colour and a `label`."""
    parts = labels.values if shape.listed is None else labels.values[shape.listed.rows]
    numbers = (
        [int(name) for name in labels.names] if _numbered(labels.names) else list(range(len(labels.names)))
    )
    # Golden steps of hue keep any number of parts apart.
    hues = [colorsys.hsv_to_rgb(part * GOLDEN % 1, 0.7, 240) for part in range(len(numbers))]
    marks = [f"property uchar {colour}" for colour in ("red", "green", "blue")] + ["property int label"]

    is_mesh = isinstance(shape, Mesh)
    points = (shape.vertices if isinstance(shape, Mesh) else shape.points).astype("<f8")
    lead = [("count", "u1"), ("corners", "<i4", 3)] if is_mesh else [("xyz", "<f8", 3)]
    records = np.empty(len(parts), [*lead, ("colour", "u1", 3), ("label", "<i4")])
    records["colour"], records["label"] = (
        np.array([*hues, GREY], np.uint8)[parts],
        np.array([*numbers, -1])[parts],
    )

    lines = ["ply", "format binary_little_endian 1.0"]
    lines += [f"comment part {number} {name}" for number, name in zip(numbers, labels.names, strict=True)]
    lines += [f"element vertex {len(points)}", *(f"property double {axis}" for axis in "xyz")]
    if isinstance(shape, Mesh):
        records["count"], records["corners"] = 3, shape.faces
        lines += [f"element face {len(records)}", "property list uchar int vertex_indices"]
    else:
        records["xyz"] = points
    header = "\n".join([*lines, *marks, "end_header\n"]).encode()
    write_whole(path, header + (points.tobytes() if is_mesh else b"") + records.tobytes())
