"""Shape files to meshes and clouds."""

import hashlib
from pathlib import Path
from types import ModuleType

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Shape
from pgitool.io.files import file_bytes
from pgitool.io.finish import finish
from pgitool.io.formats import READERS as READERS
from pgitool.io.formats import find_format, known_suffixes
from pgitool.io.formats.scene import Scene, find_scene
from pgitool.io.options import DEFAULT_OPTIONS, ReadOptions
from pgitool.io.problems import blaming, impostor


def read_shape(path: str | Path, item: int = 0, options: ReadOptions = DEFAULT_OPTIONS) -> Shape:
    """The shape in a file, or shape number `item` of a packed file. Raises ShapeError for a bad file."""
    with blaming(path):
        return _open(path, item).shape(options)


def load_shape(path: str | Path, item: int = 0, options: ReadOptions = DEFAULT_OPTIONS) -> tuple[Shape, str]:
    """The shape and its content hash, from one reading of the file."""
    with blaming(path):
        content = _open(path, item)
        return content.shape(options), content.hash()


def content_hash(path: str | Path, item: int = 0) -> str:
    """SHA-256 of the file's bytes and then those of its buffers, or of a packed item's arrays."""
    with blaming(path):
        return _open(path, item).hash()


def default_up(path: str | Path) -> str:
    """The up axis that the file or its format prescribes, or z."""
    path = Path(path)
    known = find_format(path.name)
    return (known.up or known.load().up_axis(path)) if known else "z"


class _File:
    def __init__(self, reader: ModuleType, path: Path) -> None:
        self.reader, self.path, self.data = reader, path, file_bytes(path)

    def shape(self, options: ReadOptions) -> Shape:
        if problem := impostor(self.data):
            raise ShapeError(problem)
        return finish(self.reader.read(self.data, self.path, options), options)

    def hash(self) -> str:
        digest = hashlib.sha256(self.data)
        if hasattr(self.reader, "linked") and not impostor(self.data):
            for buffer in self.reader.linked(self.data, self.path):
                digest.update(buffer)
        return digest.hexdigest()


class _Item:
    def __init__(self, reader: ModuleType, path: Path, item: int) -> None:
        self.reader, self.arrays = reader, reader.arrays(path, item)

    def shape(self, options: ReadOptions) -> Shape:
        return finish(self.reader.build(self.arrays, options), options)

    def hash(self) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in self.arrays)).hexdigest()


def _open(path: str | Path, item: int) -> _File | _Item | Scene:
    path = path if isinstance(path, Path) else Path(path)
    known = find_format(path.name)
    if known is None and not item and (members := find_scene(path)):
        return Scene(path, members)
    if known is None:
        file_bytes(path, 0)  # Being missing or a folder is the better explanation.
        raise ShapeError(f"is of no known format; convert it to one of {', '.join(known_suffixes())}")
    if known.packed:
        return _Item(known.load(), path, item)
    if item:
        raise ShapeError(f"holds one shape, so there is no item {item}; ask for item 0")
    return _File(known.load(), path)
