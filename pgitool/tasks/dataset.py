"""A store's images as a torch dataset."""

import os
from collections.abc import Callable, Iterator

import numpy as np
import torch

from pgitool.geometry.frames import turn_up
from pgitool.store.store import Store, open_store
from pgitool.tasks.splits import split_rows


class PgiDataset(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Pairs of a [3, M, M] float32 image, turned to z up, and a class number (-1: none).

    `split` is `train`, `val`, `test`, an array of rows, or None for every shape. `augment` maps a batch of
    images to another. An item is a shape; where it has several draws, each access takes one at random.
    The images are read once, checked, and held in memory.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str] | None = None,
        split: str | np.ndarray | None = None,
        pgi: str | None = None,
        augment: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        store = open_store(store)
        self.pgi, self.classes, self.augment = store.choose_encoding(pgi), store.classes, augment
        columns = store.summary
        if split is None:
            split = np.flatnonzero(store.good & (columns["draw"] == 0))
        rows = split_rows(store, split) if isinstance(split, str) else np.asarray(split, dtype=np.int64)

        draws: dict[tuple[str, int, int], list[int]] = {}
        identities = zip(*(columns[name][rows].tolist() for name in ("name", "source", "item")), strict=True)
        for row, identity in zip(rows.tolist(), identities, strict=True):
            draws.setdefault(identity, []).append(row)
        rows = np.array([row for group in draws.values() for row in group], np.int64)
        self._draws = torch.tensor([len(group) for group in draws.values()], dtype=torch.int64)
        self._starts = self._draws.cumsum(0) - self._draws

        self.rows: np.ndarray = rows[self._starts.numpy()]  # in the store, of each item's first draw
        self.labels = torch.from_numpy(columns["label"][self.rows].astype(np.int64))
        images = turn_up(store.read_images(self.pgi, ["image"], rows)["image"], columns["up"][rows])
        self._images = torch.from_numpy(images)  # [rows, M, M, 3]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = self.batch(torch.tensor([item]))
        return images[0], labels[0]

    def batch(self, items: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """[B, 3, M, M] images and [B] labels, far faster than B single items."""
        at = self._starts[items]
        if len(self._images) > len(self):
            at = at + torch.randint(1 << 30, at.shape) % self._draws[items]
        images = self._images.index_select(0, at).permute(0, 3, 1, 2).contiguous()
        return images if self.augment is None else self.augment(images), self.labels[items]

    def batches(
        self, size: int, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[torch.Tensor, ...]]:
        """Every item once, in the fewest batches of at most `size`, all about equal; shuffled given `rng`."""
        order = torch.arange(len(self)) if rng is None else torch.from_numpy(rng.permutation(len(self)))
        if len(self):
            yield from map(self.batch, order.tensor_split(-(-len(self) // size)))
