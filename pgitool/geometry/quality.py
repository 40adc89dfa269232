"""How faithfully, and how smoothly, an index image holds its points."""

import numpy as np

from pgitool.geometry.jit import kernel
from pgitool.geometry.neighbours import nearest, nearest_other

ALL_PAIRS = 4096  # up to so many points, trying every pair is faster than a tree


def kept_points(index: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` points have a pixel in `index`."""
    kept = np.zeros(count, bool)
    kept[index] = True
    return kept


def image_quality(points: np.ndarray, index: np.ndarray) -> dict[str, float]:
    """Measures of the image `points[index]`, for [P, 3] real points.

    - `coverage`: the share of the points that have a pixel.
    - `chamfer`: the sum of both directions' mean squared nearest distances between points and pixels.
    - `stretch`: the mean distance between 4-neighbour pixels over the mean nearest-neighbour distance.
    """
    kept = kept_points(index, len(points))
    # Every pixel is a point, so only lost points add to the Chamfer distance.
    lost = 0.0 if kept.all() else float(np.square(nearest(points[kept], points[~kept])[0]).sum())
    planes = np.ascontiguousarray(points.T, np.float32)
    step = _mean_step(planes, np.ascontiguousarray(index, np.int64))
    spacing = _mean_spacing(planes) if len(points) <= ALL_PAIRS else nearest_other(points)[0].mean()
    if spacing == 0:  # every point has a twin
        spacing = nearest_other(np.unique(points, axis=0))[0].mean()
    return {"coverage": float(kept.mean()), "chamfer": lost / len(points), "stretch": float(step / spacing)}


@kernel
def _mean_step(planes: np.ndarray, index: np.ndarray) -> float:
    x, y, z, side, total = planes[0], planes[1], planes[2], len(index), 0.0
    for line in range(side):
        for at in range(1, side):
            for a, b in ((index[line, at - 1], index[line, at]), (index[at - 1, line], index[at, line])):
                total += np.sqrt((x[a] - x[b]) ** 2 + (y[a] - y[b]) ** 2 + (z[a] - z[b]) ** 2)
    return total / (2 * side * (side - 1))


@kernel
def _mean_spacing(planes: np.ndarray) -> float:
    x, y, z, total = planes[0], planes[1], planes[2], 0.0
    least = np.empty(len(x), np.float32)
    least[:] = np.inf
    for a in range(len(x)):
        own, xa, ya, za = least[a], x[a], y[a], z[a]
        for b in range(len(x)):
            dx, dy, dz = x[b] - xa, y[b] - ya, z[b] - za
            least[b] = min(least[b], dx * dx + dy * dy + dz * dz)
        least[a] = own  # a point is not its own neighbour
    for squared in least:
        total += np.sqrt(squared)
    return total / len(x)
