"""`direct`: points sorted straight onto the grid, with no network."""

from pgitool.encoders import Encode
from pgitool.errors import PgiError
from pgitool.geometry.layout import grid_layout
from pgitool.settings import Encoding


def prepared(points: int, encoding: Encoding, device: str | None, weights: None = None) -> Encode:
    if encoding.resample != "lossless":
        raise PgiError("`direct` has no embedding to resample; drop --resample, or use --mode on-io")
    return lambda clouds: [(grid_layout(c[:, :3], encoding.resolution, encoding.seed), {}) for c in clouds]
