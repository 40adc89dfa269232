"""The four commands with their defaults, on ModelNet."""

import json
import tempfile

from benchmarks.common import Result, pgitool

TARGETS = {"modelnet10-800": None, "modelnet10": 0.925, "modelnet40-points": 0.885}


def run(data):
    for name, target in TARGETS.items():
        with tempfile.TemporaryDirectory() as scratch:
            pgitool("sample", data / name, "out.zarr", cwd=scratch)
            pgitool("encode", cwd=scratch)
            seconds = pgitool("train", "cls", cwd=scratch)[1]
            scores = json.loads(pgitool("eval", "cls", "--json", cwd=scratch)[0])
        detail = "class mean {class_accuracy:.4f}; {shapes} shapes, {left_out} left out".format(**scores)
        yield Result(f"{name}: test accuracy", scores["accuracy"], target, detail=detail)
        yield Result(f"{name}: minutes of training", seconds / 60, at_most=30)
