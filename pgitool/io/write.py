"""Clouds to files that `read_shape` reads back."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pgitool.errors import PgiError
from pgitool.files import write_whole
from pgitool.geometry.shapes import Cloud

PLY_TYPES = {"float32": "float", "float64": "double", "uint8": "uchar"}
TEXT_FORMATS = {"float32": "%.9g", "float64": "%.17g", "uint8": "%d"}  # enough digits to lose nothing


def _columns(cloud: Cloud) -> dict[str, np.ndarray]:
    groups = {"x y z": cloud.points, "nx ny nz": cloud.normals, "red green blue": cloud.colors}
    return {
        name: values[:, axis]
        for names, values in groups.items()
        if values is not None
        for axis, name in enumerate(names.split())
    }


def _records(cloud: Cloud) -> np.ndarray:
    columns = _columns(cloud)
    layout = [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=np.dtype(layout))


def _ply(cloud: Cloud, file: io.BytesIO) -> None:
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud.points)}"]
    lines += [f"property {PLY_TYPES[values.dtype.name]} {name}" for name, values in _columns(cloud).items()]
    file.write("\n".join([*lines, "end_header\n"]).encode())
    file.write(_records(cloud).data)


def _npy(cloud: Cloud, file: io.BytesIO) -> None:
    np.save(file, np.stack(list(_columns(cloud).values()), axis=1))


def _npz(cloud: Cloud, file: io.BytesIO) -> None:
    names = [name for name in ("points", "normals", "colors") if getattr(cloud, name) is not None]
    np.savez(file, **{name: getattr(cloud, name) for name in names})


def _text(cloud: Cloud, file: io.BytesIO, delimiter: str = " ", header: str = "") -> None:
    formats = [TEXT_FORMATS[values.dtype.name] for values in _columns(cloud).values()]
    np.savetxt(file, _records(cloud), formats, delimiter, header=header, comments="")


def _csv(cloud: Cloud, file: io.BytesIO) -> None:
    _text(cloud, file, ",", ",".join(_columns(cloud)))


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
