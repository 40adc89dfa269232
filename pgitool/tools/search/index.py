"""Nearest vectors by cosine, with faiss: exact for small sets and through an inverted file for large."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgitool.errors import PgiError

EXACT_BELOW = 100_000  # vectors
BLOCK = 1 << 14  # vectors read at once
TRAINING_VECTORS = 1 << 16
DIMENSIONS = 256  # that an inverted file keeps of each vector, at one byte each
PROBES = 16  # of its lists, searched for a query

Reader = Callable[[np.ndarray], np.ndarray]
"""From positions to their [len, width] vectors, so that a large set is never in memory whole."""


def _faiss() -> Any:
    try:
        import faiss
    except ImportError:
        raise PgiError(
            "search needs faiss; run `pip install faiss-cpu`, or for a GPU `pip install faiss-gpu`"
        ) from None
    return faiss


class VectorIndex:
    """A faiss index that subtracts the set's mean, which PE-Net vectors mostly share, before the cosine."""

    def __init__(self, index: Any) -> None:
        self._index = self._searched = index

    @classmethod
    def build(
        cls, size: int, read: Reader, advance: Callable[[int], None] = lambda done: None
    ) -> "VectorIndex":
        faiss, exact = _faiss(), size < EXACT_BELOW
        sample = read(np.arange(0, size, -(-size // TRAINING_VECTORS)))
        width = sample.shape[1]
        if exact:
            index = faiss.index_factory(width, "L2norm,Flat")
        else:
            lists = max(min(int(size**0.5), len(sample) // 40), 1)
            index = faiss.index_factory(width, f"L2norm,PCAR{min(DIMENSIONS, width)},IVF{lists},SQ8")
            inverted = faiss.extract_index_ivf(index)
            inverted.nprobe, inverted.cp.niter = PROBES, 10
        centring = faiss.CenteringTransform(width)
        centring.this.disown()  # an index from the factory frees its own transforms
        index.prepend_transform(centring)
        index.train(sample)
        for start in range(0, size, BLOCK):
            block = np.arange(start, min(start + BLOCK, size))
            index.add(sample[block] if len(sample) == size else read(block))
            advance(len(block))
        return cls(index)

    @classmethod
    def from_bytes(cls, data: bytes) -> "VectorIndex":
        return cls(_faiss().deserialize_index(np.frombuffer(data, np.uint8)))

    def to_bytes(self) -> bytes:
        return _faiss().serialize_index(self._index).tobytes()

    def use_gpus(self) -> None:
        """Search on the GPUs, if this faiss has any."""
        faiss = _faiss()
        if faiss.get_num_gpus():
            self._searched = faiss.index_cpu_to_all_gpus(self._index)

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The [Q, count] cosines and positions (-1: none) of the nearest vectors, best first."""
        squared, positions = self._searched.search(queries, min(count, self._index.ntotal))
        return 1 - np.maximum(squared, 0) / 2, positions
