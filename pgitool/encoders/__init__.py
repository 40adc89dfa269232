"""Points to index images. A mode is one module, named here, that looks like `Encoder`."""

from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from pgitool.settings import Encoding, check_choice

if TYPE_CHECKING:
    import numpy as np

MODES = {
    "direct": "pgitool.encoders.direct",
    "on-io": "pgitool.encoders.on_io",
}

Encoded = tuple["np.ndarray", dict[str, float]]
"""An [M, M] image of rows of the points, and the mode's own measures."""


class Encoder(Protocol):
    MEASURES: tuple[str, ...]  # beside coverage, Chamfer error and stretch, which every mode has

    def prepared(self, points: int, encoding: Encoding, device: str | None) -> AbstractContextManager[None]:
        """Refuse what the mode cannot do, and set the process up for `encode` within the block."""

    def batch_size(self, points: int, device: str | None) -> int:
        """How many shapes `encode` is best given at once."""

    def encode(self, clouds: "list[np.ndarray]", encoding: Encoding, device: str | None) -> list[Encoded]:
        """Encode [P, 3] float32 clouds that lie in the unit sphere, z up. Threads may call this at once."""


def load_encoder(mode: str) -> Encoder:
    check_choice("mode", mode, tuple(MODES))
    return cast(Encoder, import_module(MODES[mode]))
