"""Stanford PLY: meshes and clouds, in text or either byte order."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Labels, Shape
from pgitool.io.checks import make_labels, make_mesh
from pgitool.io.columns import require_positions, taken_cloud
from pgitool.io.formats.ply_body import BinaryRecords, Lists, TextRecords
from pgitool.io.formats.ply_header import parse_header
from pgitool.io.options import ReadOptions
from pgitool.io.polygons import strip_triangles
from pgitool.io.problems import check_no_more, damaged
from pgitool.io.text import scan

Records = BinaryRecords | TextRecords


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    elements = _elements(data)
    if "vertex" not in elements:
        raise ShapeError("has no vertices; export it again")
    vertex = elements["vertex"]
    names = [field.name if field.length is None else "" for field in vertex.properties]
    if "face" in elements:
        corners, sizes = _corners(elements["face"])
    elif "tristrips" in elements:
        corners, sizes = _strips(*_corners(elements["tristrips"])), None
    else:
        return replace(taken_cloud(names, vertex.scalars), labels=_labels(vertex, data))
    mesh = make_mesh(vertex.scalars(require_positions(names)), corners, sizes)
    labels = _labels(elements["face"], data) if "face" in elements else None
    if labels is None and (labels := _labels(vertex, data)):
        labels = labels._replace(on_vertices=True)
    return replace(mesh, labels=labels)


def _labels(records: Records, data: bytes) -> Labels | None:
    """The property `label`, with the names that comments such as `comment part 3 wing` give."""
    for at, field in enumerate(records.properties):
        if field.name == "label" and field.length is None:
            comments = re.findall(rb"comment part (\d{1,9}) ([^\r\n]+)", data[: parse_header(data).end])
            names = {int(number): name.decode(errors="replace").strip() for number, name in comments}
            return make_labels(records.scalars([at])[:, 0], names)
    return None


def _elements(data: bytes) -> dict[str, Records]:
    header = parse_header(data)
    elements: dict[str, Records] = {}
    at = header.end
    for element in header.elements:
        if element.size and element.properties:
            records = (BinaryRecords if header.binary else TextRecords)(data, at, element)
            elements[element.name], at = records, records.end
    if header.binary:
        check_no_more(data, at)
    else:
        rest = scan(data, at, most=1)
        rest.refuse(rest.widths > 2, "comes after the records that the header declares")
    return elements


def _corners(records: Records) -> Lists:
    lists = {field.name: at for at, field in enumerate(records.properties) if field.length is not None}
    named = [at for name, at in lists.items() if name.startswith("vert") or len(lists) == 1]
    if not named:
        raise damaged("has faces without a list named vertex_indices")
    return records.lists(named[0])


def _strips(corners: np.ndarray, sizes: np.ndarray | None) -> np.ndarray:
    """Triangles of strips that each end with their record or at an index of -1."""
    if sizes is None:
        return corners
    return strip_triangles(np.insert(corners.astype(np.float64), np.cumsum(sizes), -1), restart=-1)
