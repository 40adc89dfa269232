"""Shapes with part labels, as batches."""

from typing import Any

import numpy as np
import torch

from pgitool.errors import PgiError
from pgitool.store.format import NONE
from pgitool.store.store import Store
from pgitool.tasks.augment import Augmentation, rearranged
from pgitool.tasks.dataset import Batch, PointDataset
from pgitool.tasks.splits import split_rows

NO_CLASS = ""  # the one category of shapes that have parts but no class

Parts = dict[str, list[str]]
"""The names of each category's parts. A network numbers both in this order."""


def category_of(store: Store, label: int) -> str:
    return NO_CLASS if label == NONE else store.classes[label]


def rows_with_parts(store: Store, split: str) -> np.ndarray:
    if not store.header["parts"]:
        raise PgiError(
            f"{store.path} has no part labels; put a <name>.seg or <name>_labels.txt beside each shape, "
            "and run `pgitool sample` again"
        )
    rows = split_rows(store, split)
    return rows[store.summary["parts_hash"][rows] != ""]


def parts_in(store: Store, rows: np.ndarray, known: Parts | None = None) -> Parts:
    """`known`, and after them the categories and parts that these rows have."""
    parts = {category: list(names) for category, names in (known or {}).items()}
    for number in np.unique(store.read(["part"], rows)["part"]).tolist():
        if number != NONE:
            part = store.header["parts"][number]
            names = parts.setdefault(category_of(store, part["class"]), [])
            names += [part["name"]] * (part["name"] not in names)
    return parts


class PartDataset(PointDataset):
    """Points, their count and layout, the category, each point's part (-1: none, or a repeat), a class."""

    def __init__(
        self,
        store: Store,
        rows: np.ndarray,
        parts: Parts,
        pgi: str | None,
        augmentation: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(store, rows, None if augmentation is None else Augmentation(**augmentation))
        local = np.full(len(store.header["parts"]) + 1, NONE)
        for number, part in enumerate(store.header["parts"]):
            names = parts.get(category_of(store, part["class"]), [])
            local[number] = names.index(part["name"]) if part["name"] in names else NONE
        self._parts = torch.from_numpy(local[store.read(["part"], self._held)["part"]].astype(np.int16))
        self._parts[torch.arange(self._parts.shape[1]) >= self._counts[:, None]] = NONE
        numbers = {category: number for number, category in enumerate(parts)}
        labels = store.summary["label"][self._held].tolist()
        self._category = torch.tensor(
            [numbers[category_of(store, label)] for label in labels], dtype=torch.int64
        )
        index = (
            np.zeros((len(labels), 1, 1))
            if pgi is None
            else store.read_encoded(pgi, ["index"], self._held)["index"]
        )
        self._index = torch.from_numpy(index.astype(np.int32))

    def _inputs(self, at: torch.Tensor) -> Batch:
        index = self._index[at].long()
        index = index if self.augment is None else rearranged(index)
        return *super()._inputs(at), index, self._category[at], self._parts[at].long()
