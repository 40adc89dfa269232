"""How faithfully, and how smoothly, an index image holds its points."""

import numpy as np

from pgitool.geometry.neighbours import nearest, nearest_other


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
    image = np.ascontiguousarray(points.T).take(index, axis=1)  # [3, M, M]
    step = np.mean([np.sqrt(np.square(np.diff(image, axis=axis)).sum(axis=0)).mean() for axis in (1, 2)])
    spacing = nearest_other(points)[0].mean()
    if spacing == 0:  # every point has a twin
        spacing = nearest_other(np.unique(points, axis=0))[0].mean()
    return {"coverage": float(kept.mean()), "chamfer": lost / len(points), "stretch": float(step / spacing)}
