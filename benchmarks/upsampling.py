"""The shipped upsampler on PU-GAN's test shapes: accuracy, noise, speed and memory.

Set GRAD_PU_SECONDS to what Grad-PU takes a shape on one core of this processor to check the speed ratio.
"""

import json
import os
import tempfile
from pathlib import Path

import igl
import numpy as np
from scipy.spatial import cKDTree

from benchmarks.common import Result, pgitool, timed
from pgitool import Cloud, read_shape, sample_shape
from pgitool.devices import torch_threads
from pgitool.geometry.distances import point_to_surface
from pgitool.geometry.frames import normalise
from pgitool.geometry.surface import Surface
from pgitool.geometry.triangles import TriangleTree
from pgitool.tasks.pu.models import load_upsampler
from pgitool.tasks.pu.scores import score_cloud
from pgitool.tasks.pu.upsample import upsample_cloud
from pgitool.writers.cloud import write_cloud

TARGETS = {
    "input-poisson": {"p2f": 0.93, "cd": 0.230, "hd": 1.7},
    "input-random": {"p2f": 1.3, "cd": 0.28, "hd": 3.5},
}


def run(data):
    folder = data / "upsampling"
    meshes = {file.stem: read_shape(file) for file in sorted((folder / "meshes").glob("*.off"))}
    trees = {name: TriangleTree(Surface(mesh)) for name, mesh in meshes.items()}
    method = load_upsampler(device="cpu")
    with tempfile.TemporaryDirectory() as work, torch_threads(1):
        yield from accuracy(folder, trees, Path(work))
        yield from noise(folder, trees, method)
        yield from speed(folder, meshes, method)
        yield from scale(next(iter(meshes.values())), Path(work))


def accuracy(folder, trees, work):
    for inputs, targets in TARGETS.items():
        pgitool("upsample", folder / inputs, work / inputs)
        truth = folder / "ground-truth", "--meshes", folder / "meshes"
        found = json.loads(pgitool("compare", work / inputs, *truth, "--units", "source", "--json")[0])
        for metric, target in targets.items():
            yield Result(f"{inputs}: {metric.upper()} × 1e3", found[metric] * 1e3, at_most=target)
        new = [
            point_to_surface(np.load(work / inputs / f"{name}.npy")[2048:], t) for name, t in trees.items()
        ]
        yield Result(f"{inputs}: P2F × 1e3 of the new points alone", np.mean(new) * 1e3)


def noise(folder, trees, method):
    rng = np.random.default_rng(0)
    for share in 0.005, 0.01:
        errors = []
        for name, tree in trees.items():
            points = np.load(folder / "input-poisson" / f"{name}.npy")
            points = points + rng.normal(size=points.shape) * share * normalise(points)[2]
            clouds = points, upsample_cloud(points, 4, method).points
            errors.append([point_to_surface(cloud, tree).mean() * 1e3 for cloud in clouds])
        before, after = np.transpose(errors)
        detail = f"{before.mean():.2f} to {after.mean():.2f}; nearer on {sum(after < before)} of {len(trees)}"
        yield Result(
            f"{share:.1%} noise: P2F out ÷ P2F in", after.mean() / before.mean(), at_most=1, detail=detail
        )


def peer_scores(predicted, truth, mesh):
    p2f = np.sqrt(igl.point_mesh_squared_distance(predicted, mesh.vertices, mesh.faces)[0]).mean()
    first, second = normalise(predicted)[0], normalise(truth)[0]
    there, back = cKDTree(second).query(first)[0] ** 2, cKDTree(first).query(second)[0] ** 2
    return [p2f, there.mean() + back.mean(), there.max() + back.max()]


def own_scores(predicted, truth, mesh):
    return list(score_cloud(predicted, truth, mesh, units="source").values())


def speed(folder, meshes, method):
    inputs = [np.load(folder / "input-poisson" / f"{name}.npy") for name in meshes]
    outputs, seconds = timed(lambda: [upsample_cloud(points, 4, method).points for points in inputs], 2)
    yield Result("2,048 to 8,192 points, one core: seconds", seconds / len(inputs))
    if peer := os.environ.get("GRAD_PU_SECONDS"):
        yield Result("speed ÷ Grad-PU's", float(peer) * len(inputs) / seconds, at_least=20)
    truths = [np.load(folder / "ground-truth" / f"{name}.npy") for name in meshes]
    cases = list(zip(outputs, truths, meshes.values(), strict=True))
    ours, our_time = timed(lambda: [own_scores(*case) for case in cases], 2)
    theirs, their_time = timed(lambda: [peer_scores(*case) for case in cases], 1)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    detail = f"{our_time / len(cases) * 1e3:.0f} ms against {their_time / len(cases) * 1e3:.0f} ms a shape"
    yield Result("scoring: speed ÷ libigl and SciPy's", their_time / our_time, at_least=1, detail=detail)


def scale(mesh, work):
    """Whole commands on a scan with normals and colours. The smallest measures start-up."""
    seconds, rng = {}, np.random.default_rng(0)
    for count in 100, 100_000, 1_000_000:
        scan = sample_shape(mesh, count, "random")
        write_cloud(
            work / "scan.ply",
            Cloud(scan.points, scan.normals, rng.integers(256, size=(count, 3), dtype="u1")),
        )
        _, seconds[count], peak = pgitool(
            "upsample", work / "scan.ply", work / f"{count}.ply", "--workers", 1
        )
    yield Result("a million points: peak MB", peak, at_most=2000, detail=f"{seconds[1_000_000]:.0f} s")
    growth = (seconds[1_000_000] - seconds[100]) / (seconds[100_000] - seconds[100])
    yield Result("a million points: time ÷ that of a tenth as many", growth, at_most=12)
