"""Points to index images or vectors. A mode is one module, named here, that looks like `Encoder`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from pgitool.settings import Encoding, check_choice

if TYPE_CHECKING:
    import numpy as np

MODES = {
    "direct": "pgitool.encoders.direct",
    "on-io": "pgitool.encoders.on_io",
    "off-io": "pgitool.encoders.off_io",
    "pe-net": "pgitool.encoders.pe_net",
}

Encoded = tuple["np.ndarray", dict[str, float]]
"""An [M, M] image of rows of the points, or a vector; and the mode's own measures."""

Encode = Callable[[list["np.ndarray"]], list[Encoded]]
"""Takes [P, 6] float32 points and normals (zero: none), in the unit sphere, z up. Threads may share one."""


class Encoder(Protocol):
    MEASURES: tuple[str, ...]  # beside coverage, Chamfer error and stretch, which every image has
    SHIPPED: str | None  # the name of its default weights, if it needs any

    def prepared(
        self, points: int, encoding: Encoding, device: str | None, weights: Any
    ) -> AbstractContextManager[Encode]:
        """Refuse what the mode cannot do, or set the process up and give the function that encodes."""

    def batch_size(self, points: int, device: str | None) -> int:
        """How many shapes that function is best given at once."""


class VectorEncoder(Encoder, Protocol):
    def width(self, weights: Any) -> int:
        """The length of its vectors."""


def load_encoder(mode: str) -> Encoder:
    check_choice("mode", mode, tuple(MODES))
    return cast(Encoder, import_module(MODES[mode]))
