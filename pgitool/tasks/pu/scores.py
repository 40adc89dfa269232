"""Scoring upsampled clouds, whichever method made them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pgitool.errors import PgiError
from pgitool.geometry import distances
from pgitool.geometry.frames import normalise
from pgitool.geometry.triangles import TriangleTree
from pgitool.settings import check_choice
from pgitool.tasks.pu.settings import UNITS, USUAL_METRICS, chosen_metrics


@dataclass
class Scores:
    """One method's metrics, by shape."""

    metrics: Sequence[str]
    shapes: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def mean(self) -> dict[str, float]:
        rows = self.shapes.values()
        return {name: sum(row[name] for row in rows) / len(rows) for name in self.metrics} if rows else {}


def score_cloud(
    predicted: np.ndarray,
    truth: np.ndarray,
    surface: TriangleTree | None = None,
    metrics: str | Iterable[str] = USUAL_METRICS,
    units: str = "radius",
) -> dict[str, float]:
    """Score [P, 3] `predicted` points against the [T, 3] `truth` and, for P2F, against its `surface`.

    For CD, HD and EMD each cloud is centred on its own mean and scaled to radius 1. P2F is divided by the
    truth's radius, unless `units` is "source".
    """
    metrics = chosen_metrics(metrics)
    check_choice("units", units, UNITS)
    (first, _, _), (second, _, radius) = normalise(predicted), normalise(truth)
    found = {}
    if "emd" in metrics:
        found["emd"] = distances.earth_movers(first, second)
    if "p2f" in metrics:
        if surface is None:
            raise PgiError("P2F needs the true surfaces; give --meshes, or leave out p2f")
        mean = float(distances.point_to_surface(predicted, surface).mean())
        found["p2f"] = mean / radius if units == "radius" else mean
    if "cd" in metrics or "hd" in metrics:
        found["cd"], found["hd"] = distances.chamfer_and_hausdorff(first, second)
    if "uniformity" in metrics:
        found["uniformity"] = distances.unevenness(predicted)
    return {name: found[name] for name in metrics}
