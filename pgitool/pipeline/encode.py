"""`pgitool encode`: a store's points to images or vectors."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from pgitool.encoders import Encode, VectorEncoder, load_encoder
from pgitool.errors import PgiError, StoreError
from pgitool.geometry.frames import TO_Z_UP
from pgitool.geometry.layout import require_room, smallest_side
from pgitool.geometry.quality import image_quality
from pgitool.pipeline.cluster import connect
from pgitool.pipeline.jobs import run_jobs, worker_count
from pgitool.report import Progress, log, silent
from pgitool.settings import Encoding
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
    weights: str | os.PathLike[str] | None = None,
    name: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> EncodeReport:
    """Make, finish or update the images `pgi/<name>` or vectors `embeddings/<name>`. Current rows are kept.

    `weights` is a run or its file. By default an encoding keeps its own, and a new one takes the shipped.
    With `scheduler`, that Dask cluster does the work, and `device` is each worker's.
    """
    path, workers, encoder = open_store(store).path, worker_count(workers), load_encoder(mode)
    if weights is not None and encoder.SHIPPED is None:
        raise PgiError(f"`{mode}` uses no weights; drop --weights, or choose --mode off-io or pe-net")
    with (
        connect(scheduler) as cluster,
        lock(path),
        cluster.admitted(path) if cluster else nullcontext() as crew,
    ):
        opened = Store(path)  # as it is now that no one else can write
        points, total = opened.sampling.points, int(opened.good.sum())
        if not total:
            raise StoreError(f"{path} holds no readable shape; `pgitool info {opened.quoted}` says why")
        vectors = hasattr(encoder, "width")
        if vectors:
            encoding = Encoding(mode, width=1)  # until the weights say how wide
        else:
            encoding = Encoding(
                mode, smallest_side(points) if resolution is None else resolution, resample, seed
            )
            if resample == "lossless":
                require_room(points, encoding.resolution)
        name = encoding.default_name if name is None else name
        loaded = None
        if encoder.SHIPPED is not None:
            loaded = _choose_weights(opened, None if overwrite else name, weights, encoder.SHIPPED)
            width = cast(VectorEncoder, encoder).width(loaded) if vectors else 0
            encoding = replace(encoding, weights=loaded.hash, width=width)

        if cluster:
            cluster.check(_batch_size, mode, points, device)  # refuses a device that a worker lacks
        with encoder.prepared(points, encoding, "cpu" if cluster else device, loaded) as function:
            measures = [*MEASURES * (not vectors), *encoder.MEASURES]
            data = loaded.data if loaded else None
            table = start_encoding(opened, name, encoding, measures, data, overwrite)
            with progress(f"Encoding {name}", total, "shapes") as advance:
                if crew:
                    setup = partial(_encode_jobs, path.resolve(), name, device)
                    encoded = sum(done.result for _, done in crew(setup, table.shards, advance))
                else:
                    job = partial(EncodeJob, opened, table, function, encoder.batch_size(points, device))
                    encoded = sum(run_jobs(map(job, table.shards), workers, advance))
        if isinstance(store, Store):
            store.encodings[:], store.embeddings[:] = opened.encodings, opened.embeddings
        return EncodeReport(name, encoded, total - encoded, encoding_measures(opened, name))


def _batch_size(mode: str, points: int, device: str | None) -> int:
    return load_encoder(mode).batch_size(points, device)


@contextmanager
def _encode_jobs(path: Location, name: str, device: str | None) -> Iterator[Callable[[int], "EncodeJob"]]:
    """The `Setup` of a cluster's worker. The settings and weights come from the store."""
    store, weights = Store(path), None
    encoding, points = store.encoding(name), store.sampling.points
    if encoding.weights is not None:
        from pgitool.weights.files import stored_weights  # this needs torch

        weights = stored_weights(store, name)
    with load_encoder(encoding.mode).prepared(points, encoding, device, weights) as function:
        batch = _batch_size(encoding.mode, points, device)
        yield partial(EncodeJob, store, store.encoded_table(name), function, batch)


def _choose_weights(
    store: Store, name: str | None, file: str | os.PathLike[str] | None, default: str
) -> "Weights":
    from pgitool.weights.files import Weights, shipped, stored_weights  # these need torch

    if file is not None:
        return Weights.read(file)
    if name is not None and name in store.encodings + store.embeddings:
        try:
            kept = stored_weights(store, name)
        except StoreError as error:
            what = str(error).rpartition("; ")[0]
            raise StoreError(
                f"{what}; give the --weights again, or --overwrite for the shipped ones"
            ) from error
        if kept:
            log.info("Using the weights that %s was made with", name)
            return kept
    log.info("Using the shipped weights %s", default)
    return shipped(default)


@dataclass
class EncodeJob:
    """A `ShardJob` whose result is the number of rows that it encoded."""

    store: Store
    table: Table
    function: Encode
    batch: int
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
        batches = [self.todo[at : at + self.batch] for at in range(0, len(self.todo), self.batch)]
        return [partial(int, (good & self.kept).sum()), *(partial(self._encode, rows) for rows in batches)]

    def handover(self) -> None:
        """A worker can always commit."""

    def commit(self) -> int:
        if not self.kept.all():
            self.table.write_shard(self.shard, self.data, self.kept)
        return len(self.todo)

    def _encode(self, rows: np.ndarray) -> int:
        clouds = [self.points[row, : self.shapes["count"][row]] for row in rows]
        for row, cloud, (encoded, measures) in zip(rows, clouds, self.function(clouds), strict=True):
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
