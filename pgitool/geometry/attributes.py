"""Carrying normals and colours from a cloud to new points on its surface."""

import numpy as np

from pgitool.geometry.charts import OFF_SHEET, locate
from pgitool.geometry.patches import QUERY_ROWS, Graph

SOURCES = 4  # points blended


def carry(
    graph: Graph,
    normals: np.ndarray | None,
    colors: np.ndarray | None,
    points: np.ndarray,
    parents: np.ndarray,
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Blend the graph's `normals` and `colors` at `points`. Normals keep a thin wall's two sides apart."""
    if normals is None and colors is None:
        return None, None
    new_normals = None if normals is None else np.empty(points.shape, np.float32)
    new_colors = None if colors is None else np.empty(points.shape, np.uint8)
    for start in range(0, len(points), QUERY_ROWS):
        part = slice(start, start + QUERY_ROWS)
        rows, offsets = locate(graph, points[part], parents[part], SOURCES)
        offsets = offsets.transpose(1, 2, 0) / graph.spacing[rows[0], None]  # [SOURCES, Q, 3]
        distances = np.square(offsets).sum(2)
        if normals is not None:
            distances += OFF_SHEET * np.square((offsets * normals[rows]).sum(2))
        weights = 1 / np.square(distances + 1e-6)
        if normals is not None and new_normals is not None:
            best = normals[rows[weights.argmax(0), np.arange(rows.shape[1])]]
            weights *= (normals[rows] * best).sum(2) >= 0
            blend = (normals[rows] * weights[..., None]).sum(0)
            new_normals[part] = blend / np.maximum(np.linalg.norm(blend, axis=1, keepdims=True), 1e-300)
        if colors is not None and new_colors is not None:
            new_colors[part] = np.rint((colors[rows] * (weights / weights.sum(0))[..., None]).sum(0))
    return new_normals, new_colors
