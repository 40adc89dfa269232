"""Bringing one shard of shapes up to date with its files."""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from pgitool.errors import AccessError, ShapeError, StoreError
from pgitool.geometry.frames import normalise
from pgitool.geometry.sampling import Sample, sample_shape
from pgitool.geometry.shapes import Mesh
from pgitool.geometry.surface import Surface
from pgitool.io.parts import LabelFile, find_label_file, read_labels_of, sampled_labels
from pgitool.io.problems import blaming
from pgitool.io.read import content_hash, load_shape
from pgitool.pipeline.plan import Identity, Order, Wanted, split_by_content, storable
from pgitool.pipeline.runners.base import Workspace
from pgitool.settings import Sampling
from pgitool.store.format import NONE, Status, read_header, write_header
from pgitool.store.store import Store


class SampleJob:
    """A `Job` whose result is a count of shapes by what became of them, and the failures' messages."""

    def __init__(self, order: Order) -> None:
        self.shard, self.identities, self.wanted, self.sources, self.base = order

    def parts(self, space: Workspace) -> list[Callable[[], int]]:
        table = space.table
        self.failed: list[tuple[Wanted, int, list[int], ShapeError]] = []
        self.retry: list[tuple[Wanted, int, list[int], ShapeError]] = []  # on the client
        self.part_names: dict[int, list[str]] = {}  # of the rows whose `part` still counts within these
        self.outcomes = [""] * len(self.identities)
        self.fills = {name: array.column.fill for name, array in table.arrays.items()}
        self.data, self.kept = table.salvage(self.shard)
        self.added = [name for name in table.arrays if name not in self.data]  # optional, and not there yet
        if self.added:
            self.data |= table.blank(len(self.kept), self.added)
        files: dict[tuple[Wanted, int], list[int]] = {}
        for row, (identity, want) in enumerate(zip(self.identities, self.wanted, strict=True)):
            if identity and want:
                files.setdefault((want, identity.item), []).append(row)
            elif identity is None or identity.source in self.sources:
                if self.data["status"][row] != Status.REMOVED:
                    self._put(row, "removed", {"status": Status.REMOVED})
            elif not self.kept[row]:
                self._mark_lost(space.store, row, identity)
        return [
            partial(self._sample_file, space.store, want, item, rows) for (want, item), rows in files.items()
        ]

    def needs_client(self, space: Workspace) -> bool:
        """Only the client numbers new parts, and only it can say that a file is not to be had."""
        if self._new_parts(space.store):
            parts = read_header(space.store.path, space.table.fix)["parts"]
            space.store.header["parts"][: len(parts)] = parts  # another thread may have read more of them
        self.retry = [
            file for file in self.failed if _system_failed(file[3]) or not self._can_hash(*file[:2])
        ]
        return bool(self.retry) or self._new_parts(space.store)

    def commit(self, space: Workspace) -> tuple[Counter[str], list[str]]:
        for want, item, rows, theirs in self.retry:
            self._sample_file(space.store, want, item, rows)
            if self.outcomes[rows[0]] != "failed":
                raise AccessError(
                    f"a worker failed on a file that this machine can read: {theirs.what}",
                    f"give every worker {self.base / want.root} at that path, and run this again",
                )
        self._number_parts(space.store)
        normals, parts = self.data["has_normal"].any(), (self.data["parts_hash"] != "").any()
        for name in self.added:
            if not (normals if name == "normal" else parts):
                del self.data[name]
        space.table.write_shard(self.shard, self.data, self.kept)
        shapes = np.flatnonzero(self.data["draw"] == 0)
        with_parts = ["with parts"] * int((self.data["parts_hash"][shapes] != "").sum() if parts else 0)
        failures = [str(self.data["error"][row]) for row in shapes if self.outcomes[row] == "failed"]
        return Counter([*(self.outcomes[row] for row in shapes), *with_parts]), failures

    def _sample_file(self, store: Store, want: Wanted, item: int, rows: list[int]) -> int:
        path = self.base / want.root / want.file
        try:
            label_file = find_label_file(path)
            if all(self._is_current(row, want, label_file) for row in rows):
                content = content_hash(path, item)
                if all(self.data["hash"][row] == content for row in rows):
                    for row in rows:
                        self._relabel(row, want, content)
                    return len(rows)
            self._sample_rows(store.sampling, path, item, label_file, want, rows)
        except ShapeError as error:
            if error.path is not None and Path(error.path).is_relative_to(self.base / want.root):
                error.path = want.root / Path(error.path).relative_to(
                    self.base / want.root
                )  # as it was typed
            self.failed.append((want, item, rows, error))
            for row in rows:
                self._put(row, "failed", {"status": Status.FAILED, "error": storable(str(error))})
        return len(rows)

    def _can_hash(self, want: Wanted, item: int) -> bool:
        try:
            return bool(content_hash(self.base / want.root / want.file, item))
        except ShapeError:
            return False

    def _new_parts(self, store: Store) -> bool:
        needed = {(int(self.data["label"][row]), name) for row, ns in self.part_names.items() for name in ns}
        return not needed <= {(part["class"], part["name"]) for part in store.header["parts"]}

    def _is_current(self, row: int, want: Wanted, label_file: LabelFile | None) -> bool:
        """Whether the row can stay if its file is the same. Parts belong to a class, and move with it."""
        parts = self.data["parts_hash"][row]
        sources = (label_file.hash,) if label_file else ("", self.data["hash"][row])
        same_class = not parts or self.data["label"][row] == want.label
        return self.data["status"][row] == Status.GOOD and parts in sources and same_class

    def _sample_rows(
        self,
        sampling: Sampling,
        path: Path,
        item: int,
        label_file: LabelFile | None,
        want: Wanted,
        rows: list[int],
    ) -> None:
        shape, content = load_shape(path, item)
        labels = read_labels_of(shape, label_file)
        with blaming(path):
            prepared = Surface(shape) if isinstance(shape, Mesh) else shape
            for row in rows:
                identity = self.identities[row]
                assert identity is not None
                sample = sample_shape(
                    prepared, sampling.points, sampling.method, (sampling.seed, identity.draw)
                )
                values = _point_values(sample, want.up) | {"status": Status.GOOD, "hash": content}
                parts = None if labels is None else sampled_labels(shape, labels, sample)
                if has_parts := parts is not None and bool((parts >= 0).any()):
                    values |= {"part": parts, "parts_hash": label_file.hash if label_file else content}
                self._put(row, "sampled", values | _filing(want, content, has_parts))
                if labels and has_parts:
                    self.part_names[row] = labels.names

    def _number_parts(self, store: Store) -> None:
        """Give the new rows' parts the store's numbers, in an order that no thread's timing affects."""
        parts = store.header["parts"]
        numbers, before = {(part["class"], part["name"]): at for at, part in enumerate(parts)}, len(parts)
        for row, names in sorted(self.part_names.items()):
            found = [numbers.setdefault((int(self.data["label"][row]), name), len(numbers)) for name in names]
            self.data["part"][row] = np.array([*found, NONE])[self.data["part"][row]]
        parts += [{"class": label, "name": name} for label, name in list(numbers)[before:]]
        if len(parts) > before:
            write_header(store.path, store.header)

    def _relabel(self, row: int, want: Wanted, content: str) -> None:
        self.outcomes[row] = "unchanged"
        for name, value in _filing(want, content, bool(self.data["parts_hash"][row])).items():
            if self.data[name][row] != value:
                self.data[name][row], self.kept[row], self.outcomes[row] = value, False, "relabelled"

    def _mark_lost(self, store: Store, row: int, identity: Identity) -> None:
        """An unsound row of a source that this command does not name."""
        source = store.source_path(identity.source)
        if not source.exists():  # what is left of the shard may be the last copy
            raise StoreError(
                f"shard {self.shard} of {store.path} is damaged and holds shapes of {source}, which is "
                "gone; name that source's new place too, or make the store again with --overwrite"
            )
        cause = f"{identity.name}: lost with a damaged shard; run `pgitool sample` on {source} again"
        self._put(row, "failed", {"status": Status.FAILED, "error": storable(cause)})

    def _put(self, row: int, outcome: str, values: dict[str, object]) -> None:
        """Replace a row by its identity, `values`, and fill values."""
        identity = self.identities[row]
        values = values | (identity._asdict() if identity else {})
        for name, column in self.data.items():
            column[row] = values.get(name, self.fills[name])
        self.part_names.pop(row, None)
        self.kept[row], self.outcomes[row] = False, outcome


def _system_failed(error: BaseException | None) -> bool:
    """Whether a failure began with the machine and not with the file's content."""
    return error is not None and (
        isinstance(error, OSError | MemoryError) or _system_failed(error.__context__)
    )


def _point_values(sample: Sample, up: int) -> dict[str, object]:
    xyz, center, scale = normalise(sample.points[: sample.count])
    values: dict[str, object] = {"center": center, "scale": scale, "area": sample.area, "count": sample.count}
    values["xyz"] = xyz if sample.count == len(sample.points) else np.resize(xyz, sample.points.shape)
    digest = hashlib.sha256(bytes([up]) + xyz.tobytes())
    if sample.normals is not None:
        values |= {"normal": sample.normals, "has_normal": True}
        digest.update(sample.normals.tobytes())
    return values | {"up": up, "digest": int.from_bytes(digest.digest()[:8], "little") or 1}


def _filing(want: Wanted, content: str, has_parts: bool) -> dict[str, object]:
    """A shape with neither class nor parts is in no split, unless it was given one."""
    unsplit = split_by_content(content) if has_parts or want.label != NONE else NONE
    return {"label": want.label, "split": unsplit if want.split is None else want.split}
