"""Clouds to files that `read_shape` reads back."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pgitool.errors import PgiError
from pgitool.files import write_whole
from pgitool.geometry.shapes import Cloud
from pgitool.io.write_ply import ply_bytes, records

TEXT_FORMATS = {"float32": "%.9g", "float64": "%.17g", "uint8": "%d"}  # enough digits to lose nothing


def cloud_columns(cloud: Cloud) -> dict[str, np.ndarray]:
    """Its arrays' columns, by their names in PLY."""
    groups = {"x y z": cloud.points, "nx ny nz": cloud.normals, "red green blue": cloud.colors}
    return {
        name: values[:, axis]
        for names, values in groups.items()
        if values is not None
        for axis, name in enumerate(names.split())
    }


def _ply(cloud: Cloud, file: io.BytesIO) -> None:
    file.write(ply_bytes(cloud_columns(cloud)))


def _npy(cloud: Cloud, file: io.BytesIO) -> None:
    np.save(file, np.stack(list(cloud_columns(cloud).values()), axis=1))


def _npz(cloud: Cloud, file: io.BytesIO) -> None:
    names = [name for name in ("points", "normals", "colors") if getattr(cloud, name) is not None]
    np.savez(file, **{name: getattr(cloud, name) for name in names})


def _text(cloud: Cloud, file: io.BytesIO, delimiter: str = " ", header: str = "") -> None:
    formats = [TEXT_FORMATS[values.dtype.name] for values in cloud_columns(cloud).values()]
    np.savetxt(file, records(cloud_columns(cloud)), formats, delimiter, header=header, comments="")


def _csv(cloud: Cloud, file: io.BytesIO) -> None:
    _text(cloud, file, ",", ",".join(cloud_columns(cloud)))


WRITERS: dict[str, Callable[[Cloud, io.BytesIO], None]] = {
    ".csv": _csv,
    ".npy": _npy,
    ".npz": _npz,
    ".ply": _ply,
    ".txt": _text,
    ".xyz": _text,
}


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise PgiError(f"{path}: clouds are not written in this format; end the name in {', '.join(WRITERS)}")


def write_cloud(path: str | Path, cloud: Cloud) -> None:
    """Write `cloud` whole or not at all, in the format that `path` ends in and in its points' precision."""
    path, file = Path(path), io.BytesIO()
    check_writable(path)
    WRITERS[path.suffix.lower()](cloud, file)
    write_whole(path, file.getvalue())
