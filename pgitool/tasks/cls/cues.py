"""What a normalised image leaves out: size, colours, intensity and normals.

Each cue is a few numbers per shape. A run that uses one adds its evidence to the network's logits, so it
serves any network, and a file that lacks it is labelled by its shape alone.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from pgitool.geometry.neighbours import nearest_other
from pgitool.models.cls.exemplars import Exemplars
from pgitool.tasks.cls.observed import Observed
from pgitool.tasks.cls.probe import Probe, gains, in_any_pose, separated

THINNEST = 0.01  # in radii, added to each extent so that a flat shape has a logarithm
FEWEST_TO_OVERRULE, SURE = 6, 0.9  # validation shapes, and the network's accuracy on them


def _proportions(shape: Observed) -> np.ndarray:
    variances = np.linalg.eigvalsh(shape.points.T @ shape.points / len(shape.points))
    return np.log(np.sqrt(np.abs(variances)) + THINNEST)


def _size(shape: Observed) -> np.ndarray:
    """The logarithms of the radius, and of the extents along the principal axes."""
    return np.log(shape.scale) + np.r_[0, _proportions(shape)]


def _distribution(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Quantiles of [P, C] values, and how they change with height and with distance from the centre."""
    places = np.stack([points[:, 2], np.linalg.norm(points, axis=1)])
    trends = (places - places.mean(axis=1, keepdims=True)) @ values / len(values)
    return np.r_[np.quantile(values, [0.1, 0.5, 0.9], axis=0), trends].ravel()


def _colors(shape: Observed) -> np.ndarray | None:
    return None if shape.colors is None else _distribution(shape.colors / 255, shape.points)


def _intensity(shape: Observed) -> np.ndarray | None:
    return None if shape.intensity is None else _distribution(shape.intensity[:, None], shape.points)


def _normals(shape: Observed) -> np.ndarray | None:
    """Quantiles of the angle between neighbours' normals, which show facets and fine texture."""
    if not (normals := shape.cloud[:, 3:]).any():
        return None
    cosines = np.abs((normals * normals[nearest_other(shape.points)[1]]).sum(axis=1))
    return np.quantile(np.arccos(cosines.clip(max=1)), [0.25, 0.5, 0.75, 0.9])


class Cue(NamedTuple):
    describe: Callable[[Observed], np.ndarray | None]
    width: int

    def of(self, shape: Observed) -> np.ndarray:
        """[width] float32; NaN if the shape lacks it."""
        found = self.describe(shape)
        return np.full(self.width, np.nan, np.float32) if found is None else found.astype(np.float32)

    def of_all(self, shapes: Sequence[Observed]) -> np.ndarray:
        return np.array([self.of(shape) for shape in shapes], np.float32).reshape(-1, self.width)


CUES = {
    "size": Cue(_size, 4),
    "colors": Cue(_colors, 15),
    "intensity": Cue(_intensity, 5),
    "normals": Cue(_normals, 4),
}


class Validation(NamedTuple):
    shapes: Sequence[Observed]
    logits: np.ndarray  # [V, classes]
    labels: np.ndarray


def choose_cues(
    probe: Probe, versions: Sequence[Sequence[Observed]], val: Validation, size: str
) -> dict[str, Exemplars]:
    """The cues to use, fitted to these `versions` of each of the probe's shapes. `size` is the option.

    A cue is used if it separates classes that shape alone does not. The validation shapes can show that.
    In a small set they are too few, so the probe can too, unless they show that the network needs no help.
    Any cue but size is also used for a smaller gain on the validation shapes.
    """
    chosen: dict[str, Exemplars] = {}
    proportions = np.stack([_proportions(shape) for shape in probe.shapes])[:, None]
    by_probe, logits = probe.evidence(in_any_pose) + probe.fit(proportions)[1], val.logits
    for name, cue in CUES.items():
        features = np.array([cue.of_all(some) for some in versions])
        if (name == "size" and size == "no") or len(set(probe.labels[np.isfinite(features[:, 0, 0])])) < 2:
            continue
        fitted, evidence = probe.fit(features)
        helped = (
            logits
            + torch.cat([fitted(some) for some in torch.tensor(cue.of_all(val.shapes)).split(64)]).numpy()
        )
        confused = separated(by_probe, by_probe + evidence, probe.labels)
        right = (logits.argmax(axis=1) == val.labels)[np.isin(val.labels, confused)]
        needed = len(confused) and not (len(right) >= FEWEST_TO_OVERRULE and right.mean() >= SURE)
        wanted = size == "yes" if name == "size" else gains(logits, helped, val.labels)
        if wanted or needed or len(separated(logits, helped, val.labels)):
            chosen[name], logits, by_probe = fitted, helped, by_probe + evidence
    return chosen
