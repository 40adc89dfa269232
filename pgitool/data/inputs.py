"""What a network is given of each shape. Datasets that hold shapes and those that stream them share these."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch

from pgitool.geometry.frames import turn_up
from pgitool.store.store import Store

READERS = 4  # threads, at most; each has one shard in memory, a few times over while it decodes

Augment = Callable[[torch.Tensor], torch.Tensor]
Batch = tuple[torch.Tensor, ...]


class Inputs(Protocol):
    store: Store
    shard_rows: int  # rows that cost no more to read together than one of them alone

    def read(self, rows: np.ndarray) -> Batch:
        """The tensors to keep in memory for these rows. Threads call it, so it draws no random numbers."""

    def serve(self, held: Batch, at: torch.Tensor) -> Batch:
        """A batch, augmented, from the places `at` of such tensors. It shares no memory with them."""


class Images:
    """[3, M, M] images of the encoding `pgi`, turned to z up."""

    def __init__(self, store: Store, pgi: str, augment: Augment | None = None) -> None:
        self.store, self.pgi, self.augment = store, pgi, augment
        self.shard_rows = store.encoded_table(pgi).shard_rows

    def read(self, rows: np.ndarray) -> Batch:
        images = self.store.read_encoded(self.pgi, ["image"], rows)["image"]
        return (
            torch.from_numpy(turn_up(images, self.store.summary["up"][rows]).transpose(0, 3, 1, 2).copy()),
        )

    def serve(self, held: Batch, at: torch.Tensor) -> Batch:
        images = held[0].index_select(0, at)
        return (images if self.augment is None else self.augment(images),)


class Points:
    """[6, N, 1] points and normals (zero: none), z up, and how many are real. See `PointDataset`."""

    def __init__(self, store: Store, augment: Augment | None = None, points: int | None = None) -> None:
        self.store, self.augment, self.points = store, augment, points
        self.shard_rows = store.shapes.shard_rows

    def read(self, rows: np.ndarray) -> Batch:
        counts = self.store.summary["count"][rows].astype(np.int64)
        return torch.from_numpy(self.store.upright_points(rows)), torch.from_numpy(counts)  # [rows, N, 6]

    def serve(self, held: Batch, at: torch.Tensor) -> Batch:
        whole, counts = held[0], held[1][at]
        if self.points is None or self.points >= whole.shape[1]:
            points = whole[at]
        else:  # stored points are in random order, so any run of them is a fair sample
            run = torch.randint(1 << 30, (len(at), 1)) + torch.arange(self.points)
            points, counts = whole[at[:, None], run % counts[:, None]], counts.clamp(max=self.points)
        points = points.mT[..., None]
        return points if self.augment is None else self.augment(points), counts


class Vectors:
    """The cached PE-Net vectors `name`."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.shard_rows = store.encoded_table(name).shard_rows

    def read(self, rows: np.ndarray) -> Batch:
        return (torch.from_numpy(self.store.read_encoded(self.name, ["vector"], rows)["vector"]),)

    def serve(self, held: Batch, at: torch.Tensor) -> Batch:
        return (held[0][at],)


def room_for(inputs: Inputs, rows: int, device: str = "cpu") -> Batch:
    """Tensors like those that `inputs` reads, for so many rows, not yet filled."""
    parts = inputs.read(np.zeros(0, np.int64))
    return tuple(part.new_empty(rows, *part.shape[1:], device=device) for part in parts)


def row_bytes(inputs: Inputs) -> int:
    return sum(part.nbytes for part in room_for(inputs, 1, "meta"))


def by_shard(rows: np.ndarray, shard_rows: int) -> list[np.ndarray]:
    """`rows`, cut wherever the next one is in another shard."""
    return np.split(rows, 1 + np.flatnonzero(np.diff(rows // shard_rows))) if len(rows) else []


def read_ahead(inputs: Inputs, rows: np.ndarray, threads: int = READERS) -> Iterator[Batch]:
    """`inputs.read` of each piece of `by_shard` in turn, while threads read the next ones."""
    pool = ThreadPoolExecutor(threads)
    reading: deque[Future[Batch]] = deque()
    try:
        for piece in by_shard(rows, inputs.shard_rows):
            reading.append(pool.submit(inputs.read, piece))
            if len(reading) > threads:
                yield reading.popleft().result()
        while reading:
            yield reading.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
