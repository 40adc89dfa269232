"""HDF5 files that pack many clouds, as modelnet40_ply_hdf5_2048 and ScanObjectNN do."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Shape
from pgitool.io.columns import NORMAL_ARRAYS, POINT_ARRAYS, as_table, unnamed_cloud
from pgitool.io.files import file_bytes
from pgitool.io.limits import MAX_EXPANSION, MAX_FILE_BYTES, MAX_PACKED_SHAPES, check_limit
from pgitool.io.names import composed
from pgitool.io.problems import damaged, decoding, impostor

_LABEL_ARRAYS = ("label", "labels")
_BLOCK_BYTES = 2**22
_LARGEST_BLOCK_BYTES = 2**27
# ScanObjectNN's files do not come with their class names.
_SCANOBJECTNN = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"


class _Block(NamedTuple):
    """Neighbouring items. Compressed chunks span many, so reading each alone would unpack them again."""

    stamp: tuple[object, ...]
    items: range
    arrays: list[np.ndarray]


_recent = threading.local()  # Each worker reads its own run of items.


def contents(path: Path) -> list[str | None]:
    """Each item's class."""
    with _opened(path) as file:
        count = _count(_shape_arrays(file)[0])
        labels = _dataset(file, _LABEL_ARRAYS)
        if labels is None or labels.size != count:  # Otherwise they label points, not shapes.
            return [None] * count
        names = _class_names(path)
        return [_class_name(value, names) for value in np.ravel(labels[()]).tolist()]


def arrays(path: Path, item: int) -> list[np.ndarray]:
    """One item's points, and its normals if there are any."""
    status = path.stat()
    stamp = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    block = getattr(_recent, "block", None)
    if block is None or block.stamp != stamp or item not in block.items:
        block = _recent.block = _Block(stamp, *_read_around(path, item))
    return [array[item - block.items.start] for array in block.arrays]


def build(arrays: list[np.ndarray]) -> Shape:
    points, *normals = (array.copy() for array in arrays)  # The block is read again.
    return unnamed_cloud(as_table(points), *normals)


def _read_around(path: Path, item: int) -> tuple[range, list[np.ndarray]]:
    with _opened(path) as file:
        datasets = _shape_arrays(file)
        points = datasets[0]
        count = _count(points)
        if not 0 <= item < count:
            raise ShapeError(f"holds {count:,} shapes, so there is no item {item}; items count from 0")
        item_bytes = points.nbytes // count
        check_limit(item_bytes, MAX_FILE_BYTES, "bytes in one shape")
        if points.ndim == 2:
            return range(1), [dataset[()][None] for dataset in datasets]
        chunk = points.chunks[0] if points.chunks else 1
        step = chunk * math.ceil(_BLOCK_BYTES / (chunk * item_bytes))
        step = max(1, min(step, _LARGEST_BLOCK_BYTES // item_bytes))
        items = range(first := item - item % step, min(first + step, count))
        return items, [dataset[items.start : items.stop] for dataset in datasets]


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if problem := impostor(file_bytes(path, 512)):
        raise ShapeError(problem)
    with decoding("HDF5"), h5py.File(path, "r", locking=False) as file:  # Shared drives often refuse locks.
        yield file


def _dataset(file: h5py.File, names: Sequence[str]) -> h5py.Dataset | None:
    """The first of the named arrays that is there."""
    name = next((name for name in names if file.get(name, getlink=True) is not None), None)
    if name is None:
        return None
    dataset = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        raise ShapeError(f"has {name!r} as a link or group, not an array; store the array in the file itself")
    if dataset.nbytes > file.id.get_filesize() * MAX_EXPANSION:
        raise damaged(f"declares {name!r} of shape {dataset.shape}, which is more than the file holds")
    return dataset


def _shape_arrays(file: h5py.File) -> list[h5py.Dataset]:
    points = _dataset(file, POINT_ARRAYS)
    if points is None:
        raise ShapeError(f"has no array of points, only {list(file)[:12]}; name it 'data'")
    if points.ndim not in (2, 3) or not points.size or points.dtype.kind not in "fiu":
        raise ShapeError(
            f"holds {points.dtype} values of shape {points.shape}; save numbers of shape (shapes, points, 3)"
        )
    normals = _dataset(file, NORMAL_ARRAYS)
    fits = (
        normals is not None
        and normals.shape in (points.shape, (*points.shape[:-1], 3))
        and normals.dtype.kind in "fiu"
    )
    return [points, normals] if fits else [points]


def _count(points: h5py.Dataset) -> int:
    count = len(points) if points.ndim == 3 else 1
    check_limit(count, MAX_PACKED_SHAPES, "shapes")
    return count


def _class_names(path: Path) -> list[str]:
    if "objectdataset" in path.name:
        return _SCANOBJECTNN.split()
    listed = path.with_name("shape_names.txt")
    if not listed.is_file():
        return []
    lines = listed.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [composed(line.strip()) for line in lines if line.strip()]


def _class_name(value: bytes | float, names: list[str]) -> str | None:
    if isinstance(value, bytes):
        return composed(value.decode(errors="replace").strip()) or None
    if not 0 <= value < math.inf:
        return None
    return names[int(value)] if value < len(names) else str(int(value))
