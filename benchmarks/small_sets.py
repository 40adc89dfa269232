"""Small sets: bolts that differ only in size, turned meshes, five shapes per class."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import trimesh

from benchmarks.classification import stored, trained
from benchmarks.common import Result

BOLTS = (4, 5, 6, 8, 10, 12)  # diameters in millimetres
MINUTES = 5


def write_bolts(folder, train=15, test=10):
    """Bolts three to six diameters long. Every class draws its proportions alike."""
    rng = np.random.default_rng(0)
    for diameter in BOLTS:
        for number in range(train + test):
            shank = trimesh.creation.cylinder(
                0.5, segment=[[0, 0, 0], [0, 0, rng.uniform(3, 6)]], sections=24
            )
            head = trimesh.creation.cylinder(
                0.9, segment=[[0, 0, -rng.uniform(0.6, 0.7)], [0, 0, 0]], sections=6
            )
            file = folder / f"M{diameter}" / ("train" if number < train else "test") / f"{number}.stl"
            file.parent.mkdir(parents=True, exist_ok=True)
            (shank + head).apply_scale(diameter).export(file)
    return folder


def write_few(source, folder, count=5):
    """`count` random training shapes of each class, and all test shapes."""
    rng = np.random.default_rng(0)
    for kind in sorted(source.iterdir()):
        shutil.copytree(kind / "test", folder / kind.name / "test")
        (folder / kind.name / "train").mkdir()
        for file in rng.permutation(sorted((kind / "train").iterdir()))[:count]:
            shutil.copy(file, folder / kind.name / "train")
    return folder


def run(data):
    with tempfile.TemporaryDirectory() as made:
        for name, source, variation, target in (
            ("bolts", write_bolts(Path(made, "bolts")), "clean", 0.95),
            ("psb", data / "psb", "turned", 0.95),
            (
                "modelnet40-points, 5 per class",
                write_few(data / "modelnet40-points", Path(made, "few")),
                "clean",
                0.76,
            ),
        ):
            with stored(source) as scratch:
                scores = trained(scratch)
            yield Result(f"{name}: {variation}", scores["variations"][variation]["accuracy"], target)
            yield Result(f"{name}: minutes of training", scores["minutes"], at_most=MINUTES)
