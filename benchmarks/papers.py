"""The small-budget rows of `docs/papers.md`, on `modelnet10-800`: `train cls`, then `eval cls`."""

import json
import tempfile

from benchmarks.common import Result, pgitool

SMALL = "--epochs 6 --model"
ENCODINGS = ["--mode on-io", "--mode off-io", "--mode off-io --resolution 128"]
TRAININGS = [
    *(
        f"{SMALL} paranet-sc --pgi {pgi}"
        for pgi in ("direct-32", "on-io-32", "off-io-32", "off-io-32 --joint")
    ),
    *(f"{SMALL} paranet-sc-{part} --pgi off-io-32" for part in ("resnet18", "no-sam", "no-cam", "shuffled")),
    *(
        f"{SMALL} window-net --pgi {pgi}"
        for pgi in ("direct-32", "on-io-32", "off-io-32", "off-io-32 --joint")
    ),
    *(f"{SMALL} pe-net{kind}" for kind in ("", "-xyz", "-256", "-512", "-2048", "-depth-2", "-depth-4")),
    "--epochs 2 --model paranet-sc",
]


def run(data):
    with tempfile.TemporaryDirectory() as scratch:
        pgitool("sample", data / "modelnet10-800", "out.zarr", cwd=scratch)
        for options in ["", *ENCODINGS]:
            pgitool("encode", *options.split(), cwd=scratch)
        for options in TRAININGS:
            seconds = pgitool("train", "cls", *options.split(), cwd=scratch)[1]
            scores = json.loads(pgitool("eval", "cls", "--json", cwd=scratch)[0])
            yield Result(options, scores["accuracy"], detail=f"{seconds:.0f} s")
