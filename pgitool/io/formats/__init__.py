"""One module per file format, each with a line in `READERS`."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

_import = cache(import_module)


class Format(NamedTuple):
    """A module of `pgitool.io.formats`, imported when its first file is read.

    It has `read(data, path, options) -> Shape`, and `linked(data, path) -> list[bytes]` if its files
    refer to others.
    A packed format's has `arrays(path, item)`, `build(arrays)` and `contents(path)` instead.
    """

    module: str
    up: str = "z"
    packed: bool = False

    def load(self) -> ModuleType:
        return _import(f"pgitool.io.formats.{self.module}")


READERS: dict[str, Format] = {
    ".asc": Format("table"),
    ".csv": Format("table"),
    ".glb": Format("gltf", up="y"),
    ".gltf": Format("gltf", up="y"),
    ".h5": Format("hdf5", packed=True),
    ".hdf5": Format("hdf5", packed=True),
    ".las": Format("las"),
    ".laz": Format("las"),
    ".npy": Format("npy"),
    ".npz": Format("npz"),
    ".obj": Format("obj"),
    ".off": Format("off"),
    ".pcd": Format("pcd"),
    ".ply": Format("ply"),
    ".pts": Format("table"),
    ".stl": Format("stl"),
    ".tsv": Format("table"),
    ".txt": Format("table"),
    ".xyz": Format("table"),
    ".xyzn": Format("table"),
    ".xyzrgb": Format("table"),
}
