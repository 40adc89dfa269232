"""A store's images, points and vectors as torch datasets. They are read once, checked, and held in memory."""

import os
from collections.abc import Callable, Iterator

import numpy as np
import torch

from pgitool.errors import PgiError, StoreError
from pgitool.geometry.frames import turn_up
from pgitool.store.store import Store, open_store
from pgitool.store.table import as_rows
from pgitool.tasks.ranks import ALONE, Ranks
from pgitool.tasks.splits import split_rows

StoreLike = Store | str | os.PathLike[str] | None
Augment = Callable[[torch.Tensor], torch.Tensor]
Batch = tuple[torch.Tensor, ...]


class ShapeDataset(torch.utils.data.Dataset[Batch]):
    """An item is a shape's inputs and then its class number (-1: none).

    `split` is `train`, `val`, `test`, an array of rows, or None for every shape. Where a shape has several
    draws, each access takes one at random.
    """

    def __init__(self, store: Store, split: str | np.ndarray | None) -> None:
        columns = store.summary
        if split is None:
            split = np.flatnonzero(store.good & (columns["draw"] == 0))
        rows = split_rows(store, split) if isinstance(split, str) else as_rows(split)
        if not store.good[rows].all():
            raise StoreError(f"row {rows[~store.good[rows]][0]} of {store.path} holds no shape")

        draws: dict[tuple[str, int, int], list[int]] = {}
        identities = zip(*(columns[name][rows].tolist() for name in ("name", "source", "item")), strict=True)
        for row, identity in zip(rows.tolist(), identities, strict=True):
            draws.setdefault(identity, []).append(row)
        self._held = np.array([row for group in draws.values() for row in group], np.int64)
        self._draws = torch.tensor([len(group) for group in draws.values()], dtype=torch.int64)
        self._starts = self._draws.cumsum(0) - self._draws

        self.classes = store.classes
        self.rows: np.ndarray = self._held[self._starts.numpy()]  # in the store, of each item's first draw
        self.labels = torch.from_numpy(columns["label"][self.rows].astype(np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, item: int) -> Batch:
        return tuple(part[0] for part in self.batch(torch.tensor([item])))

    def batch(self, items: torch.Tensor) -> Batch:
        """These items, stacked; far faster than taking them one by one."""
        at = self._starts[items]
        if len(self._held) > len(self):
            at = at + torch.randint(1 << 30, at.shape) % self._draws[items]
        return *self._inputs(at), self.labels[items]

    def steps(self, size: int, ranks: Ranks = ALONE) -> int:
        """The fewest batches of at most `size`; or fewer still, if that left a rank nothing of one."""
        if 0 < len(self) < ranks.size:
            raise PgiError(f"{ranks.size} processes cannot share {len(self)} shapes; start fewer")
        return min(-(-len(self) // size), len(self) // ranks.size)

    def batches(
        self, size: int, rng: np.random.Generator | None = None, ranks: Ranks = ALONE
    ) -> Iterator[Batch]:
        """Every item once, in `steps` batches of about equal size; shuffled given `rng`.

        Of each batch, it gives the share of this one of `ranks`. All of them must have an equal `rng`.
        """
        order = torch.arange(len(self)) if rng is None else torch.from_numpy(rng.permutation(len(self)))
        if len(self):
            for items in order.tensor_split(self.steps(size, ranks)):
                yield self.batch(items[ranks.share(len(items))])

    def _inputs(self, at: torch.Tensor) -> Batch:
        raise NotImplementedError


class PgiDataset(ShapeDataset):
    """Pairs of a [3, M, M] float32 image, turned to z up, and a class number. See `ShapeDataset`."""

    def __init__(
        self,
        store: StoreLike = None,
        split: str | np.ndarray | None = None,
        pgi: str | None = None,
        augment: Augment | None = None,
    ) -> None:
        store = open_store(store)
        super().__init__(store, split)
        self.pgi, self.augment = store.choose_encoding(pgi), augment
        images = store.read_encoded(self.pgi, ["image"], self._held)["image"]
        planes = images.reshape(len(images), 3, *images.shape[1:3])
        for row, image in enumerate(turn_up(images, store.summary["up"][self._held])):
            planes[row] = image.transpose(2, 0, 1).copy()  # in place, as the images may fill most of memory
        self._images = torch.from_numpy(planes)  # [rows, 3, M, M]

    def _inputs(self, at: torch.Tensor) -> Batch:
        images = self._images.index_select(0, at)
        return (images if self.augment is None else self.augment(images),)


class PointDataset(ShapeDataset):
    """[6, N, 1] points and normals (zero: none), z up; how many are real; a class. See `ShapeDataset`.

    With `points`, each access takes that many of a shape's points, at random.
    """

    def __init__(
        self,
        store: StoreLike = None,
        split: str | np.ndarray | None = None,
        augment: Augment | None = None,
        points: int | None = None,
    ) -> None:
        store = open_store(store)
        super().__init__(store, split)
        self.augment, self.points = augment, points
        self._points = torch.from_numpy(store.upright_points(self._held))  # [rows, N, 6]
        self._counts = torch.from_numpy(store.summary["count"][self._held].astype(np.int64))

    def _inputs(self, at: torch.Tensor) -> Batch:
        counts = self._counts[at]
        if self.points is None or self.points >= self._points.shape[1]:
            points = self._points[at]
        else:  # stored points are in random order, so any run of them is a fair sample
            run = torch.randint(1 << 30, (len(at), 1)) + torch.arange(self.points)
            points, counts = self._points[at[:, None], run % counts[:, None]], counts.clamp(max=self.points)
        points = points.mT[..., None]
        return points if self.augment is None else self.augment(points), counts


class VectorDataset(ShapeDataset):
    """Pairs of a cached PE-Net vector and a class number. See `ShapeDataset`."""

    def __init__(
        self, store: StoreLike = None, split: str | np.ndarray | None = None, name: str = "pe-net"
    ) -> None:
        store = open_store(store)
        super().__init__(store, split)
        self._vectors = torch.from_numpy(store.read_encoded(name, ["vector"], self._held)["vector"])

    def _inputs(self, at: torch.Tensor) -> Batch:
        return (self._vectors[at],)
