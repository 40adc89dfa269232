"""Throughput on a CUDA GPU through the Python API, reading and writing the store included."""

import tempfile
import time
from contextlib import chdir

import numpy as np
import torch

import pgitool
from benchmarks.common import Result, timed
from benchmarks.scale import terrain

AIMS = {("on-io", 32): 1000, ("off-io", 128): 3000, ("pe-net", None): None}
EPOCHS = 6


def run(data):
    if not torch.cuda.is_available():
        raise SystemExit("The benchmark `gpu` needs a CUDA GPU.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        pgitool.sample(data / "modelnet40-points", "all.zarr")
        pgitool.sample(
            [data / "modelnet40-points" / name for name in ("chair", "sofa", "plant")], "some.zarr"
        )
        pgitool.sample(data / "modelnet40-points/bowl", "few.zarr")
        for (mode, side), aim in AIMS.items():
            pgitool.encode("few.zarr", mode, resolution=side, device="cuda")  # to warm up
            began = time.perf_counter()
            shapes = pgitool.encode("some.zarr", mode, resolution=side, device="cuda").encoded
            yield Result(f"encode --mode {mode}: shapes/s", shapes / (time.perf_counter() - began), aim)
        pgitool.encode("all.zarr")
        shapes = len(pgitool.PgiDataset("all.zarr", "train"))
        for model, batch, aim in (
            ("moment-net", 128, 60_000),
            ("pe-net", 64, None),
        ):
            history = pgitool.train_cls(
                "all.zarr", model=model, epochs=EPOCHS, batch=batch, device="cuda"
            ).history
            seconds = np.median(np.diff([epoch["seconds"] for epoch in history]))
            detail = f"validation included; {history[-1]['val_accuracy']:.3f} after {EPOCHS} epochs"
            yield Result(
                f"train cls --model {model} --batch {batch}: shapes/s", shapes / seconds, aim, detail=detail
            )
        pgitool.sample(data / "shapenetpart", "parts.zarr", up="y")
        pgitool.encode("parts.zarr")
        history = pgitool.train_seg("parts.zarr", epochs=3, device="cuda").history
        seconds = history[-1]["seconds"] - history[-2]["seconds"]
        yield Result("train seg: shapes/s", len(pgitool.PgiDataset("parts.zarr", "train")) / seconds, 10_000)
    for count in (2048, 100_000):
        points, seconds = terrain(*np.random.default_rng(0).random((2, count))), {}
        for device in ("cuda", "cpu"):
            method = pgitool.load_upsampler(device=device)
            seconds[device] = timed(lambda: pgitool.upsample_cloud(points, 4, method), 1)[1]  # noqa: B023
        detail = "{cuda:.3f} against {cpu:.3f} s".format(**seconds)
        yield Result(
            f"upsample {count:,} points: speed ÷ the CPU's",
            seconds["cpu"] / seconds["cuda"],
            10,
            detail=detail,
        )
