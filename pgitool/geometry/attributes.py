"""Carrying a cloud's normals, colours and fields to new points on its surface."""

import re
from dataclasses import replace

import numpy as np

from pgitool.geometry.charts import OFF_SHEET, locate
from pgitool.geometry.patches import QUERY_ROWS, Graph
from pgitool.geometry.shapes import INTENSITY, Cloud, plain_name

SOURCES = 4  # points blended

# Quantities even as whole numbers; and fractions whose mean means nothing: times, angles and quaternions.
_QUANTITY = re.compile("|".join([*INTENSITY, "amplitude|nir|alpha|(original)?(red|green|blue)(16)?"]))
_NO_QUANTITY = re.compile(r".*time.*|t|.*azimuth.*|rot\d")


def carry_cloud(graph: Graph, cloud: Cloud, points: np.ndarray, parents: np.ndarray) -> Cloud:
    """The cloud of `points`, with the columns of the `cloud` that `graph` links.

    Quantities are blended from the nearest points, with normals keeping a thin wall's two sides apart.
    Every other field is that of the nearest point, so that labels, flags and times stay real and together.
    """
    given = [cloud.normals, cloud.colors, *cloud.fields.values()]
    blended = [True, True, *(_is_quantity(cloud, name) for name in cloud.fields)]
    found = [None if old is None else np.empty((len(points), *old.shape[1:]), old.dtype) for old in given]
    pairs = [
        (o, n, b) for o, n, b in zip(given, found, blended, strict=True) if o is not None and n is not None
    ]
    for start in range(0, len(points) if pairs else 0, QUERY_ROWS):
        part = slice(start, start + QUERY_ROWS)
        rows, weights = _sources(graph, cloud.normals, points[part], parents[part])
        nearest = rows[weights.argmax(0), np.arange(rows.shape[1])]
        for old, new, blend in pairs:
            new[part] = _blend(old[rows], weights, old[nearest]) if blend else old[nearest]
    normals, colors, *fields = found
    if normals is not None:
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), np.finfo(normals.dtype).tiny)
    carried = {name: new for name, new in zip(cloud.fields, fields, strict=True) if new is not None}
    return replace(
        cloud, points=points, normals=normals, colors=colors, fields=carried, listed=None, labels=None
    )


def _is_quantity(cloud: Cloud, name: str) -> bool:
    values, plain = cloud.fields[name], plain_name(name)
    if values.dtype.kind not in "fiu" or (cloud.labels and cloud.labels.field == name):
        return False
    if _QUANTITY.fullmatch(plain):
        return True
    if values.dtype.kind != "f" or _NO_QUANTITY.fullmatch(plain):
        return False
    return bool((values > np.floor(values)).any())


def _sources(
    graph: Graph, normals: np.ndarray | None, points: np.ndarray, parents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the graph, and their weights, which add up to 1: both [SOURCES, Q]."""
    rows, offsets = locate(graph, points, parents, SOURCES)
    offsets = offsets.transpose(1, 2, 0) / graph.spacing[rows[0], None]  # [SOURCES, Q, 3]
    distances = np.square(offsets).sum(2, dtype=np.float64)
    if normals is not None:
        distances += OFF_SHEET * np.square((offsets * normals[rows]).sum(2))
    weights = 1 / np.square(distances + 1e-6)
    if normals is not None:
        best = normals[rows[weights.argmax(0), np.arange(rows.shape[1])]]
        weights *= (normals[rows] * best).sum(2) >= 0
    return rows, weights / weights.sum(0)


def _blend(values: np.ndarray, weights: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The mean of `values` [SOURCES, Q, ...], or the `nearest` where one of them is missing."""
    mean = np.einsum("sq,sq...->q...", weights, values)
    return np.where(np.isfinite(mean), mean, nearest) if values.dtype.kind == "f" else np.rint(mean)
