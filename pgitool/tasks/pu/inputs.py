"""The sparse clouds that the upsamplers learn from: even, random, stretched, uneven and noisy."""

import numpy as np

from pgitool.geometry.poisson import poisson_select
from pgitool.geometry.sampling import sample_shape
from pgitool.geometry.shapes import Cloud
from pgitool.geometry.surface import Surface

KINDS = {"packed": 0.12, "even": 0.32, "thinned": 0.24, "random": 0.18, "stretched": 0.08, "uneven": 0.06}
NOISY = 0.2  # the share of the inputs that get noise
NOISE = (0.02, 0.5)  # its standard deviation, in spacings


def draw_input(shape: Surface | Cloud, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` points of a shape, sampled in one of the ways of `KINDS`. A cloud needs 4 × `count`."""
    kind = rng.choice(list(KINDS), p=list(KINDS.values()))
    area = shape.area if isinstance(shape, Surface) else None

    def sample(size: int, method: str) -> np.ndarray:
        return sample_shape(shape, size, method, int(rng.integers(1 << 62))).points

    if kind == "packed":
        return sample(count, "poisson")
    if kind == "random":
        return sample(count, "random")
    if kind == "thinned":  # a random part of an even sample
        return sample(2 * count, "poisson")[:count]
    points = sample(4 * count, "random")
    if kind == "even":  # few candidates leave looser gaps, as most Poisson-disk samplers do
        return points[poisson_select(points, count, area)]
    direction = rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    along = (points - points.mean(0)) @ direction
    if kind == "stretched":  # closer one way than the other, as along a scanner's lines
        return points[poisson_select(points + np.outer(along, direction) * rng.uniform(1, 3), count)]
    odds = np.exp(1.2 * np.sin(along / (along.std() + 1e-300) * rng.uniform(1, 4) + rng.uniform(0, 7)))
    return points[rng.choice(len(points), count, replace=False, p=odds / odds.sum())]


def draw_noise(count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, 3] Gaussian noise in units of the spacing; most often none."""
    return rng.normal(size=(count, 3)) * (rng.uniform(*NOISE) if rng.random() < NOISY else 0.0)
