"""`pgitool encode`: a store's points to images."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgitool.encoders import Encoder, load_encoder
from pgitool.errors import StoreError
from pgitool.geometry.frames import turn_up
from pgitool.geometry.layout import require_room, smallest_side
from pgitool.geometry.quality import image_quality
from pgitool.pipeline.jobs import run_jobs, worker_count
from pgitool.report import Progress, silent
from pgitool.settings import Encoding
from pgitool.store.inspect import encoding_measures
from pgitool.store.store import Store, open_store
from pgitool.store.table import Table
from pgitool.store.writing import lock, start_encoding

MEASURES = ("coverage", "chamfer", "stretch")


@dataclass(frozen=True)
class EncodeReport:
    name: str
    encoded: int  # rows
    unchanged: int
    measures: dict[str, float]  # means over all rows, and the total `lost_points`


def encode(
    store: Store | str | os.PathLike[str] | None = None,
    mode: str = "direct",
    *,
    resolution: int | None = None,
    resample: str = "lossless",
    name: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> EncodeReport:
    """Make, finish or update the images `pgi/<name>`. Images that are current are left as they are."""
    path, workers, encoder = open_store(store).path, worker_count(workers), load_encoder(mode)
    with lock(path), ExitStack() as stack:
        opened = Store(path)  # as it is now that no one else can write
        points = opened.sampling.points
        encoding = Encoding(mode, smallest_side(points) if resolution is None else resolution, resample, seed)
        if resample == "lossless":
            require_room(points, encoding.resolution)
        stack.enter_context(encoder.prepared(points, encoding, device))
        total = int(opened.good.sum())
        if not total:
            raise StoreError(f"{path} holds no readable shape; `pgitool info {opened.quoted}` says why")
        name = encoding.default_name if name is None else name
        table = start_encoding(opened, name, encoding, [*MEASURES, *encoder.MEASURES], overwrite)
        jobs = (EncodeJob(opened, table, shard, encoder, encoding, device) for shard in table.shards)
        with progress(f"Encoding {name}", total, "shapes") as advance:
            encoded = sum(run_jobs(jobs, workers, advance))
        if isinstance(store, Store):
            store.encodings[:] = opened.encodings
        return EncodeReport(name, encoded, total - encoded, encoding_measures(opened, name))


@dataclass
class EncodeJob:
    """A `ShardJob` whose result is the number of rows that it encoded."""

    store: Store
    table: Table
    shard: int
    encoder: Encoder
    encoding: Encoding
    device: str | None

    def parts(self) -> list[Callable[[], int]]:
        span = self.table.span(self.shard)
        self.shapes = {name: self.store.summary[name][span] for name in ("digest", "count", "up")}
        self.data, sound = self.table.salvage(self.shard)
        self.kept = sound & (self.data["digest"] == self.shapes["digest"])
        for name, blank in self.table.blank(1).items():
            self.data[name][sound & ~self.kept] = blank
        good = self.shapes["digest"] != 0
        self.todo = np.flatnonzero(good & ~self.kept)
        if len(self.todo):
            self.xyz = self.store.read(["xyz"], np.r_[span])["xyz"]
        size = self.encoder.batch_size(self.store.sampling.points, self.device)
        batches = [partial(self._encode, self.todo[at : at + size]) for at in range(0, len(self.todo), size)]
        return [partial(int, (good & self.kept).sum()), *batches]

    def commit(self) -> int:
        if not self.kept.all():
            self.table.write_shard(self.shard, self.data, self.kept)
        return len(self.todo)

    def _encode(self, rows: np.ndarray) -> int:
        upright = turn_up(self.xyz[rows], self.shapes["up"][rows])
        clouds = [xyz[:count] for xyz, count in zip(upright, self.shapes["count"][rows], strict=True)]
        images = self.encoder.encode(clouds, self.encoding, self.device)
        for row, cloud, (index, measures) in zip(rows, clouds, images, strict=True):
            values = {"image": self.xyz[row].take(index, axis=0), "index": index}
            values["digest"] = self.shapes["digest"][row]
            for name, value in (values | image_quality(cloud, index) | measures).items():
                self.data[name][row] = value
        return len(rows)
