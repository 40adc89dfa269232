"""Bringing one shard of shapes up to date with its files."""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from pgitool.errors import ShapeError, StoreError
from pgitool.geometry.frames import normalise
from pgitool.geometry.sampling import sample_shape
from pgitool.geometry.shapes import Mesh, Shape
from pgitool.geometry.surface import Surface
from pgitool.io.read import content_hash, load_shape
from pgitool.pipeline.plan import Identity, Plan, Wanted, split_by_content, storable
from pgitool.store.format import Status
from pgitool.store.store import Store


class SampleJob:
    """A `ShardJob` whose result is a count of shapes by what became of them, and the failures' messages."""

    def __init__(self, store: Store, plan: Plan, shard: int) -> None:
        self.store, self.shard, self.sources = store, shard, plan.sources
        self.identities = plan.rows[store.shapes.span(shard)]
        self.wanted = [identity and plan.wanted.get(identity) for identity in self.identities]
        self.outcomes = [""] * len(self.identities)

    def parts(self) -> list[Callable[[], int]]:
        table = self.store.shapes
        self.data, self.kept = table.salvage(self.shard)
        self.had_normals = "normal" in self.data
        if not self.had_normals:
            self.data |= table.blank(len(self.kept), ["normal"])
        files: dict[tuple[Wanted, int], list[int]] = {}
        for row, (identity, want) in enumerate(zip(self.identities, self.wanted, strict=True)):
            if identity and want:
                files.setdefault((want, identity.item), []).append(row)
            elif identity is None or identity.source in self.sources:
                if self.data["status"][row] != Status.REMOVED:
                    self._put(row, "removed", {"status": Status.REMOVED})
            elif not self.kept[row]:
                self._mark_lost(row, identity)
        return [partial(self._sample_file, want, item, rows) for (want, item), rows in files.items()]

    def commit(self) -> tuple[Counter[str], list[str]]:
        if not self.had_normals and not self.data["has_normal"].any():
            del self.data["normal"]
        if not self.kept.all():
            self.store.shapes.write_shard(self.shard, self.data, self.kept)
        shapes = np.flatnonzero(self.data["draw"] == 0)
        failures = [str(self.data["error"][row]) for row in shapes if self.outcomes[row] == "failed"]
        return Counter(self.outcomes[row] for row in shapes), failures

    def _sample_file(self, want: Wanted, item: int, rows: list[int]) -> int:
        path = want.root / want.file
        try:
            stored = [self.data["hash"][row] for row in rows if self.data["status"][row] == Status.GOOD]
            if len(stored) == len(rows) and set(stored) == {content := content_hash(path, item)}:
                for row in rows:
                    self._relabel(row, want, content)
                return len(rows)
            shape, content = load_shape(path, item)
            try:
                self._sample_rows(shape, content, want, rows)
            except ShapeError as error:
                raise ShapeError(f"{path}: {error}") from error
        except (ShapeError, MemoryError) as error:
            cause = str(error) if isinstance(error, ShapeError) else f"{path}: out of memory; try --workers 1"
            for row in rows:
                self._put(row, "failed", {"status": Status.FAILED, "error": storable(cause)})
        return len(rows)

    def _sample_rows(self, shape: Shape, content: str, want: Wanted, rows: list[int]) -> None:
        sampling = self.store.sampling
        prepared = Surface(shape) if isinstance(shape, Mesh) else shape
        for row in rows:
            identity = self.identities[row]
            assert identity is not None
            sample = sample_shape(prepared, sampling.points, sampling.method, (sampling.seed, identity.draw))
            xyz, center, scale = normalise(sample.points[: sample.count])
            values = {"status": Status.GOOD, "hash": content, "up": want.up, **_filing(want, content)}
            values |= {"center": center, "scale": scale, "area": sample.area, "count": sample.count}
            values["xyz"] = xyz if sample.count == sampling.points else np.resize(xyz, (sampling.points, 3))
            digest = hashlib.sha256(bytes([want.up]) + xyz.tobytes())
            if sample.normals is not None:
                values |= {"normal": sample.normals, "has_normal": True}
                digest.update(sample.normals.tobytes())
            values["digest"] = int.from_bytes(digest.digest()[:8], "little") or 1
            self._put(row, "sampled", values)

    def _relabel(self, row: int, want: Wanted, content: str) -> None:
        self.outcomes[row] = "unchanged"
        for name, value in _filing(want, content).items():
            if self.data[name][row] != value:
                self.data[name][row], self.kept[row], self.outcomes[row] = value, False, "relabelled"

    def _mark_lost(self, row: int, identity: Identity) -> None:
        """An unsound row of a source that this command does not name."""
        source = self.store.source_path(identity.source)
        if not source.exists():  # what is left of the shard may be the last copy
            raise StoreError(
                f"shard {self.shard} of {self.store.path} is damaged and holds shapes of {source}, which is "
                "gone; name that source's new place too, or make the store again with --overwrite"
            )
        cause = f"{identity.name}: lost with a damaged shard; run `pgitool sample` on {source} again"
        self._put(row, "failed", {"status": Status.FAILED, "error": storable(cause)})

    def _put(self, row: int, outcome: str, values: dict[str, object]) -> None:
        """Replace a row by its identity, `values`, and fill values."""
        identity = self.identities[row]
        values = values | (identity._asdict() if identity else {})
        for name, column in self.data.items():
            column[row] = values.get(name, self.store.shapes.arrays[name].column.fill)
        self.kept[row], self.outcomes[row] = False, outcome


def _filing(want: Wanted, content: str) -> dict[str, object]:
    split = split_by_content(content, want.label) if want.split is None else want.split
    return {"label": want.label, "split": split}
