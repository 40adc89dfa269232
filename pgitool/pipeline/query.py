"""One file that is in no store, prepared exactly as a store's rows are."""

from pathlib import Path

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.frames import TO_Z_UP, normalise
from pgitool.geometry.sampling import sample_shape
from pgitool.io.read import default_up, read_shape
from pgitool.settings import AXES, Sampling, check_choice


def upright_cloud(path: Path, item: int, sampling: Sampling, up: str | None) -> np.ndarray:
    """The [count, 6] float32 real points and normals (zero: none) of a first draw, turned to z up."""
    up = up or default_up(path)
    check_choice("up axis", up, AXES)
    shape = read_shape(path, item)
    try:
        sample = sample_shape(shape, sampling.points, sampling.method, (sampling.seed, 0))
        xyz = normalise(sample.points[: sample.count])[0]
    except ShapeError as error:
        raise ShapeError(f"{path}: {error}") from error
    normals = np.zeros_like(xyz) if sample.normals is None else sample.normals[: sample.count]
    turn = TO_Z_UP[AXES.index(up)].T
    return np.hstack([xyz @ turn, normals @ turn], dtype=np.float32)
