"""A mesh or cloud to a fixed number of points."""

from dataclasses import dataclass

import numpy as np

from pgitool.geometry.farthest import farthest_points
from pgitool.geometry.poisson import poisson_select
from pgitool.geometry.shapes import Mesh, Shape
from pgitool.geometry.surface import Surface
from pgitool.settings import METHODS, check_choice

CANDIDATES = 12  # drawn on a mesh for each point that `poisson` or `fps` keeps


@dataclass(frozen=True)
class Sample:
    """Points of one shape, in its source coordinates and in random order."""

    points: np.ndarray  # [N, 3] float64
    normals: np.ndarray | None  # [N, 3] float32
    origin: np.ndarray  # [N], the face of the mesh or the point of the cloud that each came from
    count: int  # the first `count` are real; a cloud with fewer than N points is filled with repeats
    area: float  # NaN for a cloud


def sample_shape(
    shape: Shape | Surface, points: int = 1024, method: str = "poisson", seed: int | tuple[int, ...] = 0
) -> Sample:
    """Sample exactly `points` points. Pass a `Surface` to sample one mesh many times."""
    check_choice("sampling method", method, METHODS)
    rng = np.random.default_rng(seed)
    if isinstance(shape, Mesh):
        shape = Surface(shape)
    if isinstance(shape, Surface):
        even = method != "random"
        candidates, face = shape.scatter(points * CANDIDATES if even else points, rng, even)
        rows = _select(candidates, points, method, rng, shape.area)
        return Sample(candidates[rows], shape.normals(face[rows]), face[rows], points, shape.area)
    count = min(points, len(shape.points))
    rows = np.resize(_select(shape.points, count, method, rng, None), points)
    normals = None if shape.normals is None else shape.normals[rows]
    return Sample(np.asarray(shape.points[rows], dtype=np.float64), normals, rows, count, np.nan)


def _select(
    points: np.ndarray, count: int, method: str, rng: np.random.Generator, area: float | None
) -> np.ndarray:
    if method == "random" or count == len(points):
        return rng.choice(len(points), count, replace=False)
    if method == "fps":
        return rng.permutation(farthest_points(points, count, int(rng.integers(len(points)))))
    if area is None:  # a cloud's candidates are fixed, so the seed turns the direction of the sweep
        points = (points - points[0]) @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    return rng.permutation(poisson_select(points, count, area))
