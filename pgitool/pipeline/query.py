"""One file that is in no store, prepared exactly as a store's rows are."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.frames import normalise, upright
from pgitool.geometry.sampling import sample_shape
from pgitool.geometry.shapes import Shape
from pgitool.io.read import default_up, read_shape
from pgitool.settings import AXES, Sampling, check_choice


class Query(NamedTuple):
    shape: Shape
    points: np.ndarray  # [count, 3], the real points of a first draw, in source coordinates
    upright: np.ndarray  # [count, 6] float32, the same in the unit sphere with normals (zero: none), z up


def read_query(path: Path, item: int, sampling: Sampling, up: str | None) -> Query:
    if path.is_dir():
        raise ShapeError(f"{path}: no shapes in this folder; name meshes or clouds")
    up = up or default_up(path)
    check_choice("up axis", up, AXES)
    shape = read_shape(path, item)
    try:
        sample = sample_shape(shape, sampling.points, sampling.method, (sampling.seed, 0))
        xyz = normalise(sample.points[: sample.count])[0]
    except ShapeError as error:
        raise ShapeError(f"{path}: {error}") from error
    normals = None if sample.normals is None else sample.normals[: sample.count]
    return Query(shape, sample.points[: sample.count], upright(xyz, normals, AXES.index(up)))
