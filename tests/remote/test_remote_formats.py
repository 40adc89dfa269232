"""Dask workers read what only the client has registered, and read it from a zip."""

import shutil
from pathlib import Path

import numpy as np
from toys import contents, toy

import pgitool
from pgitool.io.formats import register_format


def test_workers_get_a_registered_format(dask_cluster, monkeypatch):
    monkeypatch.setattr("pgitool.io.formats._registered", {})
    monkeypatch.setattr("pgitool.plugins._calls", {})
    register_format(".f64", lambda data, path: np.frombuffer(data).reshape(-1, 3))
    Path("clouds").mkdir()
    for number in range(3):
        toy("ball", number).vertices.tofile(f"clouds/{number}.f64")
    source = shutil.make_archive("clouds", "zip", "clouds")
    dask_cluster.staff(1)
    assert pgitool.sample(source, "remote.zarr", points=16, scheduler=dask_cluster.address).sampled == 3
    pgitool.sample("clouds", "local.zarr", points=16)
    assert contents("remote.zarr") == contents("local.zarr")
