"""`direct`: points sorted straight onto the grid, with no network."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from pgitool.encoders import Encoded
from pgitool.errors import PgiError
from pgitool.geometry.layout import grid_layout
from pgitool.settings import Encoding

MEASURES = ()


def prepared(points: int, encoding: Encoding, device: str | None) -> AbstractContextManager[None]:
    if encoding.resample != "lossless":
        raise PgiError("`direct` has no embedding to resample; drop --resample, or use --mode on-io")
    return nullcontext()


def batch_size(points: int, device: str | None) -> int:
    return max(1, 8192 // points)


def encode(clouds: list[np.ndarray], encoding: Encoding, device: str | None) -> list[Encoded]:
    return [(grid_layout(cloud, encoding.resolution, encoding.seed), {}) for cloud in clouds]
