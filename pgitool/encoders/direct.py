"""`direct`: points sorted straight onto the grid, with no network."""

from collections.abc import Iterator
from contextlib import contextmanager

from pgitool.encoders import Encode
from pgitool.errors import PgiError
from pgitool.geometry.layout import grid_layout
from pgitool.settings import Encoding

MEASURES = ()
SHIPPED = None


@contextmanager
def prepared(points: int, encoding: Encoding, device: str | None, weights: None = None) -> Iterator[Encode]:
    if encoding.resample != "lossless":
        raise PgiError("`direct` has no embedding to resample; drop --resample, or use --mode on-io")
    yield lambda clouds: [(grid_layout(c[:, :3], encoding.resolution, encoding.seed), {}) for c in clouds]


def batch_size(points: int, device: str | None) -> int:
    return max(1, 8192 // points)
