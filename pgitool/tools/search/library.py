"""A store's shapes, ready to be searched."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pgitool.errors import PgiError
from pgitool.report import Progress, log
from pgitool.settings import SPLITS
from pgitool.store.arrays import read_bytes, write_bytes
from pgitool.store.format import NONE
from pgitool.store.store import Store
from pgitool.store.writing import lock
from pgitool.tools.search import index as indexes


@dataclass(frozen=True)
class Member:
    """A shape of a store."""

    row: int
    name: str
    item: int
    label: str | None
    split: str | None


class Library:
    """The first draw of each good shape, and an index of its vectors `name` (default: the last ones)."""

    def __init__(self, store: Store, name: str | None, device: str | None, progress: Progress) -> None:
        self.store, self.name = store, store.choose_embedding(name)
        self.rows = np.flatnonzero(store.good & (store.summary["draw"] == 0))
        if len(self.rows) < 2:
            raise PgiError(f"{store.path} has fewer than two shapes to search; sample more into it")
        self.index = self._build(progress) if len(self.rows) < indexes.EXACT_BELOW else self._cached(progress)
        if device != "cpu":
            self.index.use_gpus()

    def vectors(self, positions: np.ndarray) -> np.ndarray:
        return self.store.read_encoded(self.name, ["vector"], self.rows[positions])["vector"]

    def member(self, position: int) -> Member:
        row = int(self.rows[position])
        name, item, label, split = (
            self.store.summary[key][row] for key in ("name", "item", "label", "split")
        )
        classes = self.store.classes
        return Member(
            row,
            str(name),
            int(item),
            None if label == NONE else classes[label],
            None if split == NONE else SPLITS[split],
        )

    def _build(self, progress: Progress) -> indexes.VectorIndex:
        with progress("Indexing", len(self.rows), "shapes") as advance:
            return indexes.VectorIndex.build(len(self.rows), self.vectors, advance)

    def _cached(self, progress: Progress) -> indexes.VectorIndex:
        """A large index is kept beside its vectors, after a hash of the points that they were made from."""
        folder = self.store.path / "embeddings" / self.name / "search"
        key = hashlib.sha256(self.store.summary["digest"][self.rows].tobytes()).digest()
        kept = read_bytes(folder)
        if kept is not None and kept.startswith(key):
            with suppress(RuntimeError):  # written by a faiss that this one cannot read
                return indexes.VectorIndex.from_bytes(kept[len(key) :])
        index = self._build(progress)
        try:
            with lock(self.store.path):
                write_bytes(folder, key + index.to_bytes())
        except (OSError, PgiError) as error:
            log.warning("The index was not kept for the next search: %s", error)
        return index
