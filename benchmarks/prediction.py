"""`pgitool.load(run).predict` on clouds in memory, on one thread."""

import tempfile
from contextlib import chdir

import numpy as np

import pgitool
from benchmarks.common import Result, timed
from pgitool.devices import torch_threads


def run(data):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), torch_threads(1):
        pgitool.sample([data / "modelnet40-points"], "s.zarr")
        pgitool.encode("s.zarr")
        model = pgitool.load(pgitool.train_cls("s.zarr", epochs=1, device="cpu"), device="cpu")
        clouds = [np.load(file) for file in sorted(data.glob("modelnet40-points/*/test/*"))[::25]]
        alone = timed(lambda: [model.predict(cloud) for cloud in clouds])[1]
        yield Result("ms per cloud of 1,024 points, one at a time", 1e3 * alone / len(clouds), at_most=2)
        yield Result("the same in one list", 1e3 * timed(lambda: model.predict(clouds))[1] / len(clouds))
