"""Upsampling clouds, in memory and from file to file."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pgitool.devices import torch_threads
from pgitool.errors import PgiError, ShapeError
from pgitool.geometry.attributes import carry_cloud
from pgitool.geometry.colors import sampled_attributes
from pgitool.geometry.patches import compact_groups, link_points
from pgitool.geometry.pose import own_pose
from pgitool.geometry.sampling import Sample
from pgitool.geometry.shapes import Cloud, Mesh, Shape
from pgitool.geometry.thinning import surface_rows
from pgitool.geometry.validate import ShapeLike, as_shape
from pgitool.io.labelling import labels_as_field
from pgitool.io.options import ReadOptions
from pgitool.io.problems import blaming
from pgitool.io.read import content_hash, load_shape
from pgitool.pipeline.query import log_left_out
from pgitool.report import Progress, log, silent
from pgitool.tasks.pu.files import Job, plan_outputs
from pgitool.tasks.pu.models import Method, TrainedUpsampler, load_upsampler
from pgitool.tasks.pu.settings import MIN_POINTS, output_count
from pgitool.training.trained import RunLike
from pgitool.writers.cloud import write_cloud
from pgitool.writers.columns import checked_fields
from pgitool.writers.output_folder import OutputFolder, recipe_of
from pgitool.writers.reconstruct import require_meshlab, write_poisson_surface

NEAR_ORIGIN = 8  # a cloud within so many of its own extents may be written as float32
LOCAL_ROWS = 256  # neighbours in space are made neighbours in memory, in groups of this size


def upsample_cloud(cloud: ShapeLike, ratio: float = 4, method: Method | RunLike = None) -> Cloud:
    """`ratio` times as many points, in the same coordinates, with normals, colours and fields carried over.

    `method` is a run, or what `load` made of one, and defaults to the shipped weights. With the default
    network, the result starts with the distinct input points, in their order, each moved onto the estimated
    surface. Of a mesh, the distinct vertices are upsampled.
    """
    given = _as_cloud(as_shape(cloud))
    total, pose = output_count(len(given.points), ratio), own_pose(given.points)
    method = method if isinstance(method, Method) else load_upsampler(method)
    normals = None if given.normals is None else (given.normals @ pose.axes.T).astype(np.float32)
    dense = _densified(replace(given, points=pose.enter(given.points), normals=normals), total, method)
    normals = None if dense.normals is None else dense.normals @ pose.axes.astype(np.float32)
    return replace(dense, points=pose.leave(dense.points), normals=normals)


def _as_cloud(shape: Shape) -> Cloud:
    """A mesh's vertices take what it has on faces from the first face that uses them."""
    if isinstance(shape, Cloud):
        return checked_fields(labels_as_field(shape))
    shape = labels_as_field(shape)
    used, corner = np.unique(shape.faces, return_index=True)
    distinct = _distinct_rows(shape.vertices[used])
    rows, face = used[distinct], corner[distinct] // 3
    colors = sampled_attributes(shape, Sample(shape.vertices[rows], None, face, len(rows), np.nan))[0]
    fields = {name: values[face] for name, values in shape.face_fields.items()}
    fields |= {name: values[rows] for name, values in shape.fields.items()}
    return Cloud(shape.vertices[rows], colors=colors, fields=fields, value_names=shape.value_names)


def _densified(cloud: Cloud, total: int, method: Method) -> Cloud:
    rows = _distinct_rows(cloud.points)
    if len(rows) < MIN_POINTS:
        raise ShapeError(f"has only {len(rows)} distinct points", f"a surface needs {MIN_POINTS} or more")
    passes = max(1, math.ceil(math.log(total / len(rows), method.max_ratio) - 1e-9))
    count = total if passes == 1 else round(len(rows) * (total / len(rows)) ** (1 / passes))
    rows = rows[np.concatenate(list(compact_groups(cloud.points[rows], LOCAL_ROWS)))]
    graph = link_points(cloud.points[rows])
    if total > len(rows) and (thinned := surface_rows(graph)) is not None:
        return _around(cloud, np.sort(rows), np.sort(rows[thinned]), total, method)
    points, parents = method.densify(graph, count)
    result = carry_cloud(graph, cloud.take(rows), points, parents)
    if method.keeps_input:
        result.points[: len(rows)] = points[np.argsort(rows)]
        for dense, sparse in zip(_attributes(result), _attributes(cloud), strict=True):
            dense[: len(rows)] = sparse[np.sort(rows)]
    return result if count == total else _densified(result, total, method)


def _around(cloud: Cloud, rows: np.ndarray, thinned: np.ndarray, total: int, method: Method) -> Cloud:
    """All of `rows` as they are, then new points on the surface that the `thinned` ones show."""
    if not method.keeps_input:
        return _densified(cloud.take(thinned), total, method)
    dense = _densified(cloud.take(thinned), total - len(rows) + len(thinned), method)
    result = dense.take(np.concatenate([np.zeros_like(rows), np.arange(len(thinned), len(dense.points))]))
    for new, old in zip(
        [result.points, *_attributes(result)], [cloud.points, *_attributes(cloud)], strict=True
    ):
        new[: len(rows)] = old[rows]
    return replace(result, listed=None)


def _attributes(cloud: Cloud) -> list[np.ndarray]:
    return [values for values in (cloud.normals, cloud.colors, *cloud.fields.values()) if values is not None]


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
    run: RunLike = None,
    columns: str | Sequence[str] | None = None,
    mesh: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> UpsampleReport:
    """Upsample a file to a file, or a folder's files into a folder. A bad file never stops the others.

    With `mesh`, a screened Poisson surface is written beside each output, as `<name>-mesh.ply`. Files
    of a folder that an earlier call finished are not made again.
    """
    output_count(0, ratio)
    folder, jobs = plan_outputs(Path(source), Path(output), mesh, overwrite)
    if mesh:
        require_meshlab()
    options, report = ReadOptions(columns), UpsampleReport()  # type: ignore[arg-type]
    batch = _Batch(folder, ratio, load_upsampler(run, device=device), options)
    finished = [batch.finished(job) for job in jobs]  # a file in the way is refused before any is written
    with folder, torch_threads(workers), progress("Upsampling", len(jobs), "files") as advance:
        for job, earlier in zip(jobs, finished, strict=True):
            try:
                report.written.append(earlier or batch.write(job))
            except PgiError as error:
                report.failed.append(str(error))
            advance(1)
    return report


@dataclass(frozen=True)
class _Batch:
    folder: OutputFolder
    ratio: float
    method: TrainedUpsampler
    options: ReadOptions

    def finished(self, job: Job) -> Written | None:
        names = [name for name in (job.output, job.mesh) if name]
        if not any(os.path.lexists(self.folder.path / name) for name in names):
            return None
        try:
            recipe = self._recipe(content_hash(job.file, job.item))
        except ShapeError:  # reported when it is read
            return None
        notes, *others = [self.folder.finished(name, recipe) for name in names]
        return None if notes is None or None in others else self._written(job, **notes)

    def write(self, job: Job) -> Written:
        shape, content = load_shape(job.file, job.item, self.options)
        if isinstance(shape, Mesh):
            log.warning("%s is a mesh; upsampling its distinct vertices, without normals", job.file)
        else:
            log_left_out(job.file, shape.dropped)
        with blaming(job.file):
            cloud = _as_cloud(shape)
            dense = upsample_cloud(cloud, self.ratio, self.method)
        recipe, counts = (
            self._recipe(content),
            {"points_in": len(cloud.points), "points_out": len(dense.points)},
        )
        rounded = replace(dense, points=dense.points.astype(_precision(cloud.points), copy=False))
        if self.folder.finished(job.output, recipe) is None:
            path, replace_if = self.folder.place(job.output, recipe, **counts)
            write_cloud(path, rounded, replace_if=replace_if)
        if job.mesh:
            path, replace_if = self.folder.place(job.mesh, recipe)
            write_poisson_surface(path, dense, replace_if=replace_if)
        return self._written(job, **counts)

    def _recipe(self, content: str) -> str:
        return recipe_of(content, float(self.ratio), self.method.weights.hash, self.options)

    def _written(self, job: Job, points_in: int, points_out: int) -> Written:
        mesh = self.folder.path / job.mesh if job.mesh else None
        return Written(job.file, self.folder.path / job.output, points_in, points_out, mesh)


def _precision(points: np.ndarray) -> type:
    """float32 only for an input that was no more precise and lies near the origin."""
    reach, extent = np.abs(points).max(), np.ptp(points, axis=0).max()
    small = 1e-30 < reach < min(NEAR_ORIGIN * extent, 1e30)
    return np.float32 if small and (points.astype(np.float32) == points).all() else np.float64
