"""The segmenters on ShapeNetPart, scored on every point of its test shapes."""

import json
import tempfile

from benchmarks.common import Result, pgitool


def trained(scratch, *options, scoring=()):
    seconds = pgitool("train", "seg", *options, cwd=scratch)[1]
    return json.loads(pgitool("eval", "seg", "--json", *scoring, cwd=scratch)[0]) | {"minutes": seconds / 60}


def run(data):
    with tempfile.TemporaryDirectory() as scratch:
        pgitool("sample", data / "shapenetpart", "out.zarr", "--up", "y", cwd=scratch)
        pgitool("encode", cwd=scratch)
        scores = trained(scratch)
        yield Result("minutes of training", scores["minutes"], at_most=60)
        yield Result("instance mIoU", scores["instance_miou"], 0.85)
        yield Result("class mIoU", scores["class_miou"], 0.82)
        turned = trained(scratch, "--pose", "any", "--epochs", 9, scoring=["--variations"])["variations"][
            "turned"
        ]
        yield Result("--pose any: instance mIoU, turned", turned["instance_miou"], 0.82)
        yield Result("pe-net: instance mIoU", trained(scratch, "--model", "pe-net")["instance_miou"], 0.82)
