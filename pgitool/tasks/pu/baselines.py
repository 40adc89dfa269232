"""Upsampling without learning, to score the networks against."""

from functools import partial

import numpy as np

from pgitool.geometry.farthest import farthest_points
from pgitool.geometry.patches import Graph
from pgitool.models.pu.upsampler import Upsampler
from pgitool.tasks.pu import sheet_model
from pgitool.tasks.pu.models import Method

MIDPOINT_LINKS = 12


def baselines() -> list[Method]:
    """`midpoints` of neighbours, and `least-squares`: the default pipeline with nothing learned.

    An untrained network's heads are zero, which leaves moving least squares with Gaussian weights.
    """
    untrained = partial(sheet_model.densify, Upsampler(width=2, edge=1, code=1, rounds=2).eval())
    return [
        Method("midpoints", _midpoints, 4, keeps_input=False),
        Method("least-squares", untrained, sheet_model.MAX_RATIO, sheet_model.KEEPS_INPUT),
    ]


def _midpoints(graph: Graph, total: int) -> tuple[np.ndarray, np.ndarray]:
    """Grad-PU's first step: the points and those half way to their neighbours, thinned farthest first."""
    halves = (graph.points[:, None] + graph.points[graph.links[:, :MIDPOINT_LINKS]]).reshape(-1, 3) / 2
    rows = farthest_points(halves, total)
    return halves[rows], rows // MIDPOINT_LINKS
