"""Reading a scan with all its fields, as a ratio to the library that people use for its format."""

import tempfile
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pypcd4

from benchmarks.common import Result, timed
from pgitool import Cloud, read_shape, write_cloud

POINTS = 1_000_000


def _laspy(path):
    tile = laspy.read(path, laz_backend=laspy.LazBackend.Lazrs)
    return tile.xyz, [np.array(tile[name]) for name in list(tile.point_format.dimension_names)[3:]]


def _pypcd4(path):
    cloud = pypcd4.PointCloud.from_path(path)
    return cloud.numpy(("x", "y", "z")).astype(np.float64), cloud.decode_rgb(cloud.pc_data["rgb"].copy())


PEERS = {
    ".las": ("laspy", _laspy),
    ".laz": ("laspy", _laspy),
    ".pcd": ("pypcd4", _pypcd4),
    ".csv": ("numpy.loadtxt", partial(np.loadtxt, delimiter=",", skiprows=1)),
}


def run(data):
    random = np.random.default_rng(0)
    fields = {
        "intensity": random.integers(2**16, size=POINTS, dtype=np.uint16),
        "classification": random.integers(20, size=POINTS, dtype=np.uint8),
    }
    colors = random.integers(256, size=(POINTS, 3), dtype=np.uint8)
    cloud = Cloud((random.random((POINTS, 3)) * 500).round(3), colors=colors, fields=fields)
    with tempfile.TemporaryDirectory() as folder:
        for suffix, (name, peer) in PEERS.items():
            write_cloud(path := Path(folder, "scan" + suffix), cloud)
            ours, theirs = timed(partial(read_shape, path))[1], timed(partial(peer, path))[1]
            detail = f"{ours * 1e3:.0f} ms per million points, labels included"
            yield Result(f"Reading {suffix}, time over {name}'s", ours / theirs, detail=detail)
