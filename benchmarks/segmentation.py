"""The default segmenter on Labeled PSB, beside baselines of equal cost with the same training."""

import tempfile
from contextlib import chdir

import numpy as np
import torch
import trimesh
from torch.utils.flop_counter import FlopCounterMode

import pgitool
from benchmarks import seg_baselines
from benchmarks.common import Result, timed
from pgitool.devices import torch_threads


def run(data):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        pgitool.sample(data / "psb", "psb.zarr", draws=6)
        pgitool.encode("psb.zarr")
        models = "local-unet", seg_baselines.per_pixel, seg_baselines.knn
        runs = [pgitool.load(pgitool.train_seg("psb.zarr", model=model), model=model) for model in models]
        yield from compare("psb.zarr", *runs)
        yield labelling(runs[0], data / "psb/Teddy/test")


def compare(store, *runs):
    ours, per_pixel, knn = (pgitool.eval_seg(store, run) for run in runs)
    yield Result("area right", ours["accuracy"], 0.94, detail=f"class mIoU {ours['class_miou']:.4f}")
    yield Result("instance mIoU", ours["instance_miou"], 0.84)
    for name in ("borders", "pieces"):
        yield Result(f"{name} ÷ the truth's", ours[name], 1 / 1.15, 1.15)
    yield Result("minutes of training", runs[0].run.history[-1]["seconds"] / 60, at_most=30)
    for name, other, margin in (("per-pixel", per_pixel, 0.05), ("kNN", knn, 0)):
        detail = f"its accuracy {other['accuracy']:.4f}, mIoU {other['instance_miou']:.4f}"
        yield Result(
            f"mIoU above the {name} network",
            ours["instance_miou"] - other["instance_miou"],
            margin,
            detail=detail,
        )
    costs = [cost(store, run) for run in runs]
    detail = "; ".join(
        f"{run.settings.model} {c[0] / 1e6:.0f} M multiply-adds, {1e3 * c[1]:.2f} ms"
        for run, c in zip(runs, costs, strict=True)
    )
    yield Result("speed ÷ the kNN network, layout included", costs[2][1] / costs[0][1], 2, detail=detail)


@torch.no_grad()
def cost(store, run):
    """Multiply-adds and seconds per shape, from points to labels on one thread."""
    points, counts, _ = next(pgitool.PointDataset(store, "test").batches(16))

    def segment():
        if run.model.code:  # a baseline needs no layout
            layouts = torch.arange(points.shape[2]).view(32, 32).expand(len(points), -1, -1)
        else:
            layouts = np.array([pgitool.grid_layout(p[:3, :, 0].T.numpy()) for p in points])
        return run.logits((points, counts, layouts, torch.zeros_like(counts)))

    with FlopCounterMode(display=False) as counter:
        segment()
    with torch_threads(1):
        return counter.get_total_flops() / 2 / len(points), timed(segment, 5)[1] / len(points)


def labelling(run, folder):
    mesh = trimesh.load(next(folder.glob("*.off")))
    while len(mesh.faces) < 100_000:
        mesh = mesh.subdivide(np.arange(min(len(mesh.faces), -(-(100_000 - len(mesh.faces)) // 3))))
    mesh.export("large.off")
    ours = timed(lambda: pgitool.predict_seg("large.off", run, category="Teddy", overwrite=True))[1]
    theirs = timed(lambda: trimesh.load("large.off"))[1]
    detail = f"{ours:.2f} against {theirs:.2f} s, {len(mesh.faces):,} faces"
    return Result("labelling a mesh ÷ trimesh loading it", ours / theirs, at_most=2, detail=detail)
