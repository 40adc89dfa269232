"""`pgitool encode`: a store's points to images or vectors."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pgitool.encoders import Encoder, WeightsLike, load_mode, load_weights, side_by_side
from pgitool.errors import StoreError
from pgitool.geometry.frames import TO_Z_UP
from pgitool.geometry.quality import image_quality
from pgitool.pipeline.cluster import connect
from pgitool.pipeline.jobs import run_jobs, worker_count
from pgitool.report import Progress, log, silent
from pgitool.store.inspect import encoding_measures
from pgitool.store.location import Location
from pgitool.store.store import Store, open_store
from pgitool.store.table import Table
from pgitool.store.writing import lock, start_encoding

if TYPE_CHECKING:
    from pgitool.weights.files import Weights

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
    weights: "WeightsLike | None" = None,
    name: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> EncodeReport:
    """Make, finish or update the images `pgi/<name>` or vectors `embeddings/<name>`. Current rows are kept.

    `weights` is a run, or its file. By default an encoding keeps its own, and a new one takes the shipped.
    With `scheduler`, that Dask cluster does the work, and `device` is each worker's.
    """
    path, workers, given = open_store(store).path, worker_count(workers), load_weights(mode, weights)
    with (
        connect(scheduler) as cluster,
        lock(path),
        cluster.admitted(path) if cluster else nullcontext() as crew,
    ):
        opened = Store(path)  # as it is now that no one else can write
        points, total = opened.sampling.points, int(opened.good.sum())
        if not total:
            raise StoreError(f"{path} holds no readable shape; `pgitool info {opened.quoted}` says why")
        settings = partial(Encoder.new, mode, points, resolution=resolution, resample=resample, seed=seed)
        encoder = settings(weights=given, device="cpu" if cluster else device)
        name = encoder.encoding.default_name if name is None else name
        if given is not None and weights is None:
            kept = None if overwrite else _kept_weights(opened, name)
            log.info("Using %s", f"the weights that {name} was made with" if kept else "the shipped weights")
            if kept:
                encoder = settings(weights=kept, device="cpu" if cluster else device)
        if cluster:
            cluster.check(_check_device, mode, points, device)
        measures = [*(() if encoder.encoding.width else MEASURES), *encoder.measures]
        data = encoder.weights.data if encoder.weights else None
        table = start_encoding(opened, name, encoder.encoding, measures, data, overwrite)
        with side_by_side(), progress(f"Encoding {name}", total, "shapes") as advance:
            if crew:
                setup = partial(_encode_jobs, path.resolve(), name, device)
                encoded = sum(done.result for _, done in crew(setup, table.shards, advance))
            else:
                job = partial(EncodeJob, opened, table, encoder)
                encoded = sum(run_jobs(map(job, table.shards), workers, advance))
        if isinstance(store, Store):
            store.encodings[:], store.embeddings[:] = opened.encodings, opened.embeddings
        return EncodeReport(name, encoded, total - encoded, encoding_measures(opened, name))


def _check_device(mode: str, points: int, device: str | None) -> None:
    if hasattr(found := load_mode(mode), "batch_size"):
        found.batch_size(points, device)


@contextmanager
def _encode_jobs(path: Location, name: str, device: str | None) -> Iterator[Callable[[int], "EncodeJob"]]:
    """The `Setup` of a cluster's worker. The settings and weights come from the store."""
    store = Store(path)
    encoder = Encoder.of_store(store, name, device)
    with side_by_side():
        yield partial(EncodeJob, store, store.encoded_table(name), encoder)


def _kept_weights(store: Store, name: str) -> "Weights | None":
    from pgitool.weights.files import stored_weights  # this needs torch

    try:
        return stored_weights(store, name) if name in store.encodings + store.embeddings else None
    except StoreError as error:
        raise StoreError(
            error.what, "give the --weights again, or --overwrite for the shipped ones"
        ) from error


@dataclass
class EncodeJob:
    """A `ShardJob` whose result is the number of rows that it encoded."""

    store: Store
    table: Table
    encoder: Encoder
    shard: int

    def parts(self) -> list[Callable[[], int]]:
        span = self.table.span(self.shard)
        self.shapes = self.store.read(["digest", "count", "up"], np.r_[span])
        self.data, sound = self.table.salvage(self.shard)
        self.kept = sound & (self.data["digest"] == self.shapes["digest"])
        for name, blank in self.table.blank(1).items():
            self.data[name][sound & ~self.kept] = blank
        good = self.shapes["digest"] != 0
        self.todo = np.flatnonzero(good & ~self.kept)
        if len(self.todo):
            self.points = self.store.upright_points(np.r_[span])
        size = self.encoder.batch_size
        batches = [self.todo[at : at + size] for at in range(0, len(self.todo), size)]
        return [partial(int, (good & self.kept).sum()), *(partial(self._encode, rows) for rows in batches)]

    def handover(self) -> None:
        """A worker can always commit."""

    def commit(self) -> int:
        if not self.kept.all():
            self.table.write_shard(self.shard, self.data, self.kept)
        return len(self.todo)

    def _encode(self, rows: np.ndarray) -> int:
        clouds = [self.points[row, : self.shapes["count"][row]] for row in rows]
        for row, cloud, (encoded, measures) in zip(rows, clouds, self.encoder(clouds), strict=True):
            values: dict[str, object] = {"digest": self.shapes["digest"][row], **measures}
            if "vector" in self.data:
                values["vector"] = encoded
            else:
                xyz = cloud[:, :3]
                as_stored = xyz @ TO_Z_UP[self.shapes["up"][row]]  # a quarter turn is exact
                values |= {
                    "index": encoded,
                    "image": as_stored.take(encoded, 0),
                    **image_quality(xyz, encoded),
                }
            for name, value in values.items():
                self.data[name][row] = value
        return len(rows)
