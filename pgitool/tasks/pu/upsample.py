"""Upsampling clouds, in memory and from file to file."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pgitool.devices import torch_threads
from pgitool.errors import PgiError, ShapeError
from pgitool.geometry.attributes import carry
from pgitool.geometry.patches import compact_groups, link_points
from pgitool.geometry.pose import own_pose
from pgitool.geometry.shapes import Cloud, Mesh
from pgitool.geometry.thinning import surface_rows
from pgitool.io.problems import blaming
from pgitool.io.read import read_shape
from pgitool.io.reconstruct import require_meshlab, write_poisson_surface
from pgitool.io.write import write_cloud
from pgitool.report import Progress, log, silent
from pgitool.tasks.pu.files import Job, plan_outputs
from pgitool.tasks.pu.models import Method, load_upsampler
from pgitool.tasks.pu.settings import MIN_POINTS, output_count

NEAR_ORIGIN = 8  # a cloud within so many of its own extents may be written as float32
LOCAL_ROWS = 256  # neighbours in space are made neighbours in memory, in groups of this size


def upsample_cloud(cloud: Cloud | np.ndarray, ratio: float = 4, method: Method | None = None) -> Cloud:
    """`ratio` times as many points, in the same coordinates, with any normals and colours carried over.

    `method` comes from `load_upsampler`, and defaults to the shipped weights. With the default network, the
    result starts with the distinct input points, in their order, each moved onto the estimated surface.
    """
    cloud = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
    cloud = replace(cloud, points=np.asarray(cloud.points, np.float64))
    if cloud.points.ndim != 2 or cloud.points.shape[1] != 3 or not len(cloud.points):
        raise ShapeError(f"points must be an array of shape (P, 3), not {cloud.points.shape}")
    if any(
        extra is not None and extra.shape != cloud.points.shape for extra in (cloud.normals, cloud.colors)
    ):
        raise ShapeError("normals and colours must have the shape of the points")
    total = output_count(len(cloud.points), ratio)
    pose, method = own_pose(cloud.points), method or load_upsampler()
    normals = None if cloud.normals is None else (cloud.normals @ pose.axes.T).astype(np.float32)
    dense = _densified(Cloud(pose.enter(cloud.points), normals, cloud.colors), total, method)
    normals = None if dense.normals is None else dense.normals @ pose.axes.astype(np.float32)
    return Cloud(pose.leave(dense.points), normals, dense.colors)


def _densified(cloud: Cloud, total: int, method: Method) -> Cloud:
    rows = _distinct_rows(cloud.points)
    if len(rows) < MIN_POINTS:
        raise ShapeError(f"has only {len(rows)} distinct points; a surface needs {MIN_POINTS} or more")
    passes = max(1, math.ceil(math.log(total / len(rows), method.max_ratio) - 1e-9))
    count = total if passes == 1 else round(len(rows) * (total / len(rows)) ** (1 / passes))
    rows = rows[np.concatenate(list(compact_groups(cloud.points[rows], LOCAL_ROWS)))]
    graph = link_points(cloud.points[rows])
    if total > len(rows) and (thinned := surface_rows(graph)) is not None:
        return _around(cloud, np.sort(rows), np.sort(rows[thinned]), total, method)
    points, parents = method.densify(graph, count)
    given = _taken(cloud, rows)
    carried = carry(graph, given.normals, given.colors, points, parents)
    if method.keeps_input:
        order = np.argsort(rows)
        for dense, sparse in zip((points, *carried), (points, given.normals, given.colors), strict=True):
            if dense is not None and sparse is not None:
                dense[: len(rows)] = sparse[order]
    result = Cloud(points, *carried)
    return result if count == total else _densified(result, total, method)


def _around(cloud: Cloud, rows: np.ndarray, thinned: np.ndarray, total: int, method: Method) -> Cloud:
    """All of `rows` as they are, then new points on the surface that the `thinned` ones show."""
    dense = _densified(
        _taken(cloud, thinned), total - (len(rows) - len(thinned)) * method.keeps_input, method
    )
    if not method.keeps_input:
        return dense
    pairs = (cloud.points, dense.points), (cloud.normals, dense.normals), (cloud.colors, dense.colors)
    joined: list[Any] = [
        None if old is None or new is None else np.concatenate([old[rows], new[len(thinned) :]])
        for old, new in pairs
    ]
    return Cloud(*joined)


def _taken(cloud: Cloud, rows: np.ndarray) -> Cloud:
    normals, colors = (None if extra is None else extra[rows] for extra in (cloud.normals, cloud.colors))
    return Cloud(cloud.points[rows], normals, colors)


def _distinct_rows(points: np.ndarray) -> np.ndarray:
    order = np.lexsort(points.T)
    return np.sort(order[np.append(True, np.diff(points[order], axis=0).any(axis=1))])


@dataclass(frozen=True)
class Written:
    input: Path
    output: Path
    points_in: int
    points_out: int
    mesh: Path | None


@dataclass
class UpsampleReport:
    written: list[Written] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def upsample(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    ratio: float = 4,
    run: str | os.PathLike[str] | None = None,
    mesh: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> UpsampleReport:
    """Upsample a file to a file, or a folder's files into a folder. A bad file never stops the others.

    With `mesh`, a screened Poisson surface is written beside each output, as `<name>-mesh.ply`.
    """
    output_count(0, ratio)
    jobs = plan_outputs(Path(source), Path(output), mesh, overwrite)
    if mesh:
        require_meshlab()
    method, report = load_upsampler(run, device=device), UpsampleReport()
    with torch_threads(workers), progress("Upsampling", len(jobs), "files") as advance:
        for job in jobs:
            try:
                report.written.append(_upsample_file(job, ratio, method))
            except PgiError as error:
                report.failed.append(str(error))
            advance(1)
    return report


def _upsample_file(job: Job, ratio: float, method: Method) -> Written:
    shape = read_shape(job.file, job.item)
    if isinstance(shape, Mesh):
        log.warning("%s is a mesh; upsampling its distinct vertices, without normals or colours", job.file)
        vertices = shape.vertices[np.unique(shape.faces)]
        shape = Cloud(vertices[_distinct_rows(vertices)])
    elif shape.listed:
        log.warning(
            "%s: leaving out %d points that are not finite", job.file, shape.listed.size - len(shape.points)
        )
    with blaming(job.file):
        dense = upsample_cloud(shape, ratio, method)
    write_cloud(job.output, replace(dense, points=dense.points.astype(_precision(shape.points), copy=False)))
    if job.mesh:
        write_poisson_surface(job.mesh, dense)
    return Written(job.file, job.output, len(shape.points), len(dense.points), job.mesh)


def _precision(points: np.ndarray) -> type:
    """float32 only for an input that was no more precise and lies near the origin."""
    reach, extent = np.abs(points).max(), np.ptp(points, axis=0).max()
    small = 1e-30 < reach < min(NEAR_ORIGIN * extent, 1e30)
    return np.float32 if small and (points.astype(np.float32) == points).all() else np.float64
