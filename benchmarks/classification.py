"""The four commands with their defaults, on ModelNet."""

import json
import tempfile
from statistics import fmean

from benchmarks.common import Result, pgitool

TARGETS = {"modelnet10-800": None, "modelnet10": 0.945, "modelnet40-points": 0.91}
SEEDS = 3  # where there is a target


def run(data):
    for name, target in TARGETS.items():
        with tempfile.TemporaryDirectory() as scratch:
            pgitool("sample", data / name, "out.zarr", cwd=scratch)
            pgitool("encode", cwd=scratch)
            seconds, scores = [], []
            for seed in range(SEEDS if target else 1):
                seconds.append(pgitool("train", "cls", "--seed", seed, "--workers", 1, cwd=scratch)[1])
                scores.append(json.loads(pgitool("eval", "cls", "--json", cwd=scratch)[0]))
        each = [score["accuracy"] for score in scores]
        detail = f"{', '.join(f'{one:.4f}' for one in each)}; class mean "
        detail += f"{fmean(score['class_accuracy'] for score in scores):.4f}; "
        detail += "{shapes} shapes, {left_out} left out".format(**scores[0])
        yield Result(f"{name}: test accuracy", fmean(each), target, detail=detail)
        yield Result(f"{name}: minutes of training", fmean(seconds) / 60, at_most=30)
