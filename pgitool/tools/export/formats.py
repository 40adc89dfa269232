"""What each format holds."""

import io
import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from pgitool.data.stored_shapes import StoredShape
from pgitool.io.write import cloud_columns
from pgitool.io.write_parts import coloured_ply
from pgitool.io.write_ply import ply_bytes
from pgitool.io.write_png import png_bytes
from pgitool.store.store import Store
from pgitool.tools.export.folder import OutputFolder

PNG_TOP = 65535  # stands for 1, and 0 for -1
PNG_KEYWORD = "pgi"
OPTIONAL = {"image", "index", "vector", "normal", "has_normal", "part"}  # columns


def _npz(store: Store, shape: StoredShape) -> bytes:
    cloud, labels = shape.cloud(), shape.labels(store)
    arrays: dict[str, Any] = {"points": cloud.points}
    if cloud.normals is not None:
        arrays["normals"] = cloud.normals
    if labels is not None:
        arrays |= {"parts": labels.values.astype(np.int32), "part_names": np.array(labels.names, str)}
    kept = ("image", "index", "vector", "center", "scale", "label", "split", "up")
    arrays |= {name: shape.arrays[name] for name in kept if name in shape.arrays}
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def _png(store: Store, shape: StoredShape) -> bytes:
    pixels = np.rint((shape.arrays["image"].astype(np.float64) + 1) / 2 * PNG_TOP).astype(np.uint16)
    frame = {name: shape.arrays[name].tolist() for name in ("center", "scale")}
    return png_bytes(pixels, {PNG_KEYWORD: json.dumps(frame)})


def _ply(store: Store, shape: StoredShape) -> bytes:
    cloud, labels = shape.cloud(), shape.labels(store)
    return ply_bytes(cloud_columns(cloud)) if labels is None else coloured_ply(cloud, labels)


FILE_A_SHAPE: dict[str, Callable[[Store, StoredShape], bytes]] = {"npz": _npz, "png": _png, "ply": _ply}


def write_stacks(folder: OutputFolder, shapes: Iterable[StoredShape], total: int, omit: set[str]) -> None:
    """A `.npy` file for each column of the `total` shapes, written as they arrive."""
    files: dict[str, BinaryIO] = {}
    with ExitStack() as stack:
        for shape in shapes:
            names = shape.arrays.keys() - omit
            if not files:
                for name in sorted(OPTIONAL - names):  # an earlier export's, of other shapes
                    folder.clear(f"{name}.npy")
            for name in names:
                values = shape.arrays[name]
                if name not in files:
                    files[name] = stack.enter_context(folder.open(f"{name}.npy"))
                    header = {"descr": values.dtype.str, "fortran_order": False}
                    np.lib.format.write_array_header_1_0(
                        files[name], header | {"shape": (total, *values.shape)}
                    )
                files[name].write(values.tobytes())
