"""Throughput on a CUDA GPU through the Python API, reading and writing the store included."""

import tempfile
import time
from contextlib import chdir
from functools import partial

import numpy as np
import torch

import pgitool
from benchmarks.common import Result, timed
from benchmarks.scale import terrain
from pgitool.devices import torch_threads

AIMS = {("on-io", 32): 1000, ("off-io", 128): 3000, ("pe-net", None): None}


def run(data):
    if not torch.cuda.is_available():
        raise SystemExit("The benchmark `gpu` needs a CUDA GPU.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for part in encoding, classifying, segmenting:
            yield from part(data)
    yield from upsampling()


def encoding(data):
    classes = "bed", "chair", "monitor", "sofa", "table"
    pgitool.sample([data / "modelnet40-points" / name for name in classes], "some.zarr")
    pgitool.sample(data / "modelnet40-points/bowl", "few.zarr")
    for (mode, side), aim in AIMS.items():
        pgitool.encode("few.zarr", mode, resolution=side, device="cuda")  # to warm up
        began = time.perf_counter()
        shapes = pgitool.encode("some.zarr", mode, resolution=side, device="cuda").encoded
        yield Result(f"encode --mode {mode}: shapes/s", shapes / (time.perf_counter() - began), aim)


def pace(name, store, run, aim):
    """Of the median epoch, with its validation."""
    seconds = [epoch["seconds"] for epoch in run.history]
    detail = f"{len(seconds)} epochs in {seconds[-1]:.0f} s; validation {run.history[-1]['val_accuracy']:.3f}"
    shapes = len(pgitool.PgiDataset(store, "train"))
    return Result(f"{name}: shapes/s", shapes / np.median(np.diff(seconds)), aim, detail=detail)


def classifying(data):
    pgitool.sample(data / "modelnet40-points", "all.zarr")
    pgitool.encode("all.zarr")
    yield pace("train cls", "all.zarr", pgitool.train_cls("all.zarr", epochs=60, device="cuda"), 60_000)


def segmenting(data):
    pgitool.sample(data / "shapenetpart", "parts.zarr", up="y")
    pgitool.encode("parts.zarr")
    for batch in 16, 64:
        run = pgitool.train_seg("parts.zarr", epochs=2, batch=batch, device="cuda")
        yield pace(f"train seg --batch {batch}", "parts.zarr", run, 10_000)


def upsampling():
    for count in (2048, 100_000):
        points, seconds = terrain(*np.random.default_rng(0).random((2, count))), {}
        for device, cores in ("cuda", None), ("cpu", 2):
            upsample = partial(pgitool.upsample_cloud, points, 4, pgitool.load_upsampler(device=device))
            with torch_threads(cores):
                seconds[device] = timed(partial(upsample, workers=cores), 1)[1]
        detail = "{cuda:.3f} against {cpu:.3f} s".format(**seconds)
        name = f"upsample {count:,} points: speed ÷ two cores'"
        yield Result(name, seconds["cpu"] / seconds["cuda"], 10, detail=detail)
