"""Sampling, encoding and upsampling for one shape held in arrays, with no store."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pgitool.encoders import load_encoder
from pgitool.errors import PgiError, ShapeError
from pgitool.geometry.frames import TO_Z_UP, normalise, upright
from pgitool.geometry.layout import require_room, smallest_side
from pgitool.geometry.sampling import Sample, sample_shape
from pgitool.geometry.shapes import Mesh
from pgitool.io.problems import blaming
from pgitool.io.read import read_shape
from pgitool.settings import AXES, MAX_POINTS, MIN_POINTS, Encoding, Sampling, check_choice, check_range

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Pgi:
    """A point geometry image, as a store holds one: `points[index] ≈ image * scale + center`."""

    image: np.ndarray  # [M, M, 3] float32, inside the unit sphere
    index: np.ndarray  # [M, M], each pixel's row of the points
    center: np.ndarray  # [3] float64
    scale: float
    up: str

    @property
    def planes(self) -> np.ndarray:
        """The image as `PgiDataset` would serve it: [3, M, M], turned to z up."""
        return np.ascontiguousarray((self.image @ TO_Z_UP[AXES.index(self.up)].T).transpose(2, 0, 1))


def sample_mesh(
    mesh: PathLike | ArrayLike,
    faces: ArrayLike | None = None,
    *,
    points: int = 1024,
    method: str = "poisson",
    seed: int = 0,
) -> Sample:
    """Sample a file, or [V, 3] vertices and [F, 3] `faces`, in its own coordinates, as `sample` would."""
    Sampling(points, method, seed=seed)  # checks them
    if isinstance(mesh, str | os.PathLike):
        if faces is not None:
            raise PgiError("a file has its own faces; give a file alone, or vertices and faces")
        path = os.fspath(mesh)
        shape = read_shape(path)
        with blaming(path):
            return sample_shape(shape, points, method, (seed, 0))
    if faces is None:
        raise ShapeError("vertices need their faces; to thin a cloud, call sample_shape(Cloud(points))")
    vertices, corners = _triples(mesh, "vertices"), _triples(faces, "faces")
    if (corners % 1).any():
        raise ShapeError("faces must hold whole numbers, which are rows of the vertices")
    triangles = corners.clip(-1, len(vertices)).astype(np.int64)  # what is out of range stays so
    return sample_shape(Mesh(vertices, triangles), points, method, (seed, 0))


def encode_points(
    points: ArrayLike,
    mode: str = "direct",
    *,
    resolution: int | None = None,
    resample: str = "lossless",
    weights: PathLike | None = None,
    up: str = "z",
    seed: int = 0,
    device: str | None = None,
) -> Pgi:
    """The image of [P, 3] points in any coordinates, as `encode` would make it."""
    if hasattr(load_encoder(mode), "width"):
        raise PgiError(f"`{mode}` makes a vector, not an image; call embed_points")
    xyz, center, scale = _normalised(points)
    encoding = Encoding(mode, smallest_side(len(xyz)) if resolution is None else resolution, resample, seed)
    if resample == "lossless":
        require_room(len(xyz), encoding.resolution)
    index = _encode(xyz, None, up, encoding, weights, device)
    return Pgi(xyz[index], index, center, scale, up)


def embed_points(
    points: ArrayLike,
    normals: ArrayLike | None = None,
    *,
    weights: PathLike | None = None,
    up: str = "z",
    device: str | None = None,
) -> np.ndarray:
    """The PE-Net vector of [P, 3] points in any coordinates, as `encode --mode pe-net` would make it."""
    xyz = _normalised(points)[0]
    directions = np.zeros_like(xyz) if normals is None else _triples(normals, "normals")
    if len(directions) != len(xyz):
        raise ShapeError(f"there are {len(directions)} normals for {len(xyz)} points; give one for each")
    directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
    return _encode(xyz, directions, up, Encoding("pe-net", width=1), weights, device)


def upsample_points(
    points: ArrayLike, ratio: float = 4, *, run: PathLike | None = None, device: str | None = None
) -> np.ndarray:
    """`ratio` times as many points as the [P, 3] `points`, in float64 and in the same coordinates."""
    given = _triples(points, "points")
    from pgitool.tasks.pu.models import load_upsampler  # these need torch
    from pgitool.tasks.pu.upsample import upsample_cloud

    return upsample_cloud(given, ratio, load_upsampler(run, device=device)).points


def _triples(values: ArrayLike, what: str) -> np.ndarray:
    """`values` as finite [rows, 3] float64."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # ragged lists; tensors on a GPU or with gradients
        raise ShapeError(f"{what} cannot be made an array: {error}") from error
    if array.dtype.kind not in "fiu":
        raise ShapeError(f"{what} must be an array of real numbers, not of {array.dtype}")
    if array.ndim != 2 or array.shape[1] != 3 or not len(array):
        hint = "; transpose it" * (array.ndim == 2 and len(array) == 3)
        raise ShapeError(f"{what} must have the shape (rows, 3) and some rows, not {array.shape}{hint}")
    if len(bad := np.flatnonzero(~np.isfinite(array).all(axis=1))):
        raise ShapeError(f"row {bad[0]} of the {what} is NaN or infinite; remove such rows first")
    return np.array(array, np.float64, order="C")


def _normalised(points: ArrayLike) -> tuple[np.ndarray, np.ndarray, float]:
    given = _triples(points, "points")
    check_range("the number of points", len(given), MIN_POINTS, MAX_POINTS)
    return normalise(given)


def _encode(
    xyz: np.ndarray,
    normals: np.ndarray | None,
    up: str,
    encoding: Encoding,
    file: PathLike | None,
    device: str | None,
) -> np.ndarray:
    encoder, weights = load_encoder(encoding.mode), None
    if encoder.SHIPPED is not None:
        from pgitool.weights.files import Weights, shipped  # these need torch

        weights = shipped(encoder.SHIPPED) if file is None else Weights.read(file)
    elif file is not None:
        raise PgiError(f"`{encoding.mode}` uses no weights; leave them out, or choose the mode off-io")
    check_choice("up axis", up, AXES)
    cloud = upright(xyz, normals, AXES.index(up))
    with encoder.prepared(len(cloud), encoding, device, weights) as encode:
        return encode([cloud])[0][0]
