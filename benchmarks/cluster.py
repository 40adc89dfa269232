"""Two workers against one, and two Dask workers against two local ones. Dask is started beforehand."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from distributed import LocalCluster

import pgitool
from benchmarks.common import Result, seconds
from benchmarks.scale import write_folder, write_mesh
from pgitool.memory import SHARD_BLOCK, keep_freed_memory


def run(data, shapes=8192):
    keep_freed_memory(SHARD_BLOCK)  # as the command does
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
    ):
        ways = ({"workers": 1}, {"workers": 2}, {"scheduler": cluster.scheduler_address})
        for _, _, work in cases(Path(scratch, "warm"), 512):  # a shard for each worker to load its kernels on
            work(**ways[2])
        for _, _, work in cases(Path(scratch, "warm here"), 2):
            work(**ways[0])
        for what, count, work in cases(Path(scratch, "timed"), shapes):
            one, two, dask = (count / work(**way) for way in ways)
            detail = f"{two:,.0f} against {one:,.0f} shapes/s"
            yield Result(f"{what}: two workers ÷ one", two / one, at_least=1.7, detail=detail)
            detail = f"{dask:,.0f} shapes/s"
            yield Result(f"{what}: time on Dask ÷ on two here", two / dask, at_most=1.2, detail=detail)


def cases(folder, shapes):
    """What is timed, its count of shapes, and a function that does it afresh and returns the seconds."""
    clouds, meshes, store = folder / "clouds", folder / "meshes", folder / "s.zarr"
    clouds.mkdir(parents=True), meshes.mkdir()
    write_folder(clouds, 4 * shapes)
    mesh = write_mesh(folder, 5000)
    for number in range(shapes):
        (meshes / f"{number}.ply").hardlink_to(mesh)

    def sample(source, **way):
        shutil.rmtree(store, ignore_errors=True)
        return seconds(partial(pgitool.sample, source, store, **way))

    def encode(**way):
        shutil.rmtree(store / "pgi", ignore_errors=True)
        return seconds(partial(pgitool.encode, store, **way))

    yield "sample, clouds of 1,024 points", 4 * shapes, partial(sample, clouds)
    yield "sample, meshes of 5,000 faces", shapes, partial(sample, meshes)
    yield "encode, direct", shapes, encode
