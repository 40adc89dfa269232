"""The Point Cloud Library's binary PCD."""

from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from pgitool.geometry.shapes import Cloud, Fields
from pgitool.writers.columns import cloud_columns, numbers_only, records


def write_pcd(cloud: Cloud, file: BinaryIO) -> list[str]:
    """Returns what the file cannot hold."""
    cloud, lost = numbers_only(cloud)
    with np.errstate(over="ignore"):
        single = cloud.points.astype(np.float32)  # PCL's own point types take nothing else.
    own: Fields = {}
    if cloud.normals is not None:
        own |= {f"normal_{axis}": values for axis, values in zip("xyz", cloud.normals.T, strict=True)}
    if cloud.colors is not None:
        own["rgb"] = (cloud.colors @ np.array([2**16, 2**8, 1], np.uint32)).view(np.float32)
    points = single if (single == cloud.points).all() else cloud.points
    columns = cloud_columns(
        replace(cloud, points=points, normals=None, colors=None, fields=own | cloud.fields)
    )
    header: dict[str, Sequence[object]] = {
        "VERSION": [0.7],
        "FIELDS": list(columns),
        "SIZE": [values.itemsize for values in columns.values()],
        "TYPE": [values.dtype.kind.upper() for values in columns.values()],
        "COUNT": [1] * len(columns),
        "WIDTH": [len(points)],
        "HEIGHT": [1],
        "VIEWPOINT": [0, 0, 0, 1, 0, 0, 0],
        "POINTS": [len(points)],
        "DATA": ["binary"],
    }
    lines = ["# .PCD v0.7", *(" ".join(map(str, [key, *values])) for key, values in header.items()), ""]
    file.writelines(["\n".join(lines).encode(errors="replace"), records(columns).view(np.uint8).data])
    return lost
