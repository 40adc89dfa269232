"""Weights for the two unfolding MLPs with which a shape starts out unfolded, though still crowded.

From random weights all points land in one spot, and repulsion, which knows nothing of the surface, takes
hundreds of steps to spread them and lays sheet over sheet. So the start decides where the surface tears:
patches of about two points are arranged on a coarser grid, and the first MLP is fitted by least squares
to send each patch to its cell. The second starts as the identity. Parting the points is the optimiser's job.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pgitool.geometry.farthest import farthest_points
from pgitool.geometry.layout import grid_layout, smallest_side
from pgitool.geometry.neighbours import nearest
from pgitool.nets.unfolding import WIDTHS

PATCH_POINTS = 2
KNOTS = 36  # hinges an axis, which together draw x² closely enough for a bump
BUMP_POINTS = 3  # that a bump covers, its centre among them
RIDGE = 0.1
MARGIN = 0.04  # of the square, where the sigmoid is too flat to use
LIFT = 16.0  # keeps a value that only passes through a layer above the ReLU's kink

Layers = list[tuple[np.ndarray, np.ndarray]]  # [inputs, outputs] weights and [outputs] biases


class Start:
    """Both MLPs for [P, 3] points in the unit sphere, such that their output is `features @ readout`.

    The features are a constant and the first MLP's hidden units: hinges in its first layer, which give the
    broad map, and bumps in the other two, placed where the fit is worst, which sharpen the tears.
    """

    def __init__(self, points: np.ndarray, seed: int) -> None:
        points, rng = points.astype(np.float64), np.random.default_rng(seed)
        self._first, self._second = _passing(3, rng), _passing(2, rng)
        self._target = _coarse_logits(points, seed)
        self.features, self._gram = np.empty((len(points), 0)), np.empty((0, 0))

        lifted = _put_hinges(self._first, points, rng)  # hinges to x, y, z and x² + y² + z²
        hinges = np.maximum(points @ self._first[0][0] + self._first[0][1], 0)
        self._fit(np.column_stack([np.ones(len(points)), hinges]))
        terms = self.features @ lifted  # [P, 4]

        (second, second_bias), (third, third_bias) = self._first[1:3]
        second[:, 2:6], second_bias[2:6] = lifted[1:], lifted[0] + 2
        reach = nearest(points, points, min(BUMP_POINTS + 1, len(points)))
        for units in np.array_split(np.arange(6, WIDTHS[1]), 3):
            weight, bias = self._add_bumps(terms, len(units), *reach)
            second[:, units], second_bias[units] = lifted[1:] @ weight, lifted[0] @ weight + bias
        third[:, 2:] = 0
        for units in np.array_split(np.arange(2, WIDTHS[2]), 2):
            weight, bias = self._add_bumps(terms, len(units), *reach)
            third[2:6, units], third_bias[units] = weight, bias - 2 * weight.sum(axis=0)

    def mlps(self, readout: np.ndarray) -> list[Layers]:
        """The weights with which the output, before the sigmoid, is `features @ readout`."""
        constant, hinges, bumps, later_bumps = np.split(readout, np.cumsum([1, WIDTHS[0], WIDTHS[1] - 6]))
        _, (second, second_bias), (third, _), (last, _) = self._first
        second[:, :2], second_bias[:2] = hinges, constant[0] + LIFT
        third[6:, :2], last[2:] = bumps, later_bumps
        return [self._first, self._second]

    def _fit(self, more: np.ndarray) -> None:
        """Add features and solve for the read-out again."""
        across, own = self.features.T @ more, more.T @ more + RIDGE * np.eye(more.shape[1])
        self._gram = np.block([[self._gram, across], [across.T, own]])
        self.features = np.column_stack([self.features, more])
        self._factor = cho_factor(self._gram, check_finite=False)
        self.readout = self.solve(self.features.T @ self._target)

    def solve(self, values: np.ndarray) -> np.ndarray:
        """The inverse of the features' Gram matrix, times `values`."""
        return cho_solve(self._factor, values, check_finite=False)

    def _add_bumps(
        self, terms: np.ndarray, count: int, distance: np.ndarray, neighbours: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit `count` more of relu(1 - |p - centre|² / radius²): their weights on `terms`, and biases."""
        error = np.square(self.features @ self.readout - self._target).sum(axis=1)
        spread = np.square(np.maximum(distance[:, -1], 2 / KNOTS))
        rows = np.empty(count, np.int64)
        for at in range(count):
            rows[at] = row = error.argmax()
            error[neighbours[row]] *= 1 - np.sqrt(1 - np.square(distance[row]) / spread[row])
        centre, spread = terms[rows], spread[rows]
        weight = np.vstack([2 * centre[:, :3].T, -np.ones(count)]) / spread
        bias = 1 - np.einsum("ct,tc->c", centre, weight)
        self._fit(np.maximum(terms @ weight + bias, 0))
        return weight, bias


def _coarse_logits(points: np.ndarray, seed: int) -> np.ndarray:
    """For each point, the logits of the centre of its patch's cell."""
    count = min(max(smallest_side(len(points) // PATCH_POINTS or 1), 4) ** 2, len(points))
    centres = points[farthest_points(points, count)]
    index = grid_layout(centres, seed=seed)
    cells = np.empty((count, 2))
    cells[index] = np.indices(index.shape).transpose(1, 2, 0) / (len(index) - 1)
    places = MARGIN + (1 - 2 * MARGIN) * cells[nearest(centres, points)[1][:, 0]]
    return np.log(places / (1 - places))


def _passing(inputs: int, rng: np.random.Generator) -> Layers:
    """An MLP whose first two units pass its first two inputs through. The others are random and unread."""
    layers: Layers = []
    for rows, columns in zip((inputs, *WIDTHS), WIDTHS, strict=False):
        weight = rng.normal(0, (2 / rows) ** 0.5, (rows, columns))
        weight[:2] *= not layers
        weight[:, :2] = np.eye(rows, 2)
        layers.append((weight, np.zeros(columns)))
    layers[0][1][:2], layers[-1][1][:] = LIFT, -LIFT
    return layers


def _put_hinges(layers: Layers, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill the first layer with hinges along the axes, then through random points in random directions.

    Returns the [1 + width, 4] weights that turn a constant and the hinges into x, y, z and x² + y² + z².
    """
    weight, bias = layers[0]
    weight[:] = rng.normal(0, 2.5, weight.shape)
    bias[:] = -np.einsum("ua,au->u", points[rng.integers(len(points), size=len(bias))], weight)
    lifted = np.zeros((1 + len(bias), 4))
    for axis in range(3):
        low, high = points[:, axis].min(), points[:, axis].max()
        knots, step = np.linspace(low, high, KNOTS, endpoint=False, retstep=True)
        units = axis * KNOTS + np.arange(KNOTS)
        weight[:, units], bias[units] = 4 * np.eye(3)[:, [axis]], -4 * knots
        lifted[0, axis], lifted[1 + units[0], axis] = low, 1 / 4
        lifted[0, 3] += low**2
        lifted[1 + units, 3] = np.r_[2 * low + step, np.full(KNOTS - 1, 2 * step)] / 4
    return lifted
