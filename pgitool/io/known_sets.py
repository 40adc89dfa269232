"""Public data sets whose files do not have their format's up axis, and how to recognise them."""

import re
from collections.abc import Callable
from os.path import normpath
from pathlib import Path
from typing import NamedTuple

from pgitool.io.files import is_file


class KnownSet(NamedTuple):
    name: str
    up: str


_MODELNET_HDF5 = KnownSet("ModelNet40 as HDF5", "y")
_MODELNET_RESAMPLED = KnownSet("modelnet40_normal_resampled", "y")
_SHAPENET_PART = KnownSet("ShapeNetPart", "y")

# A set, a pattern for the end of a file's path, and a file that must lie in the folder where the match
# starts. `ply_data_train0.h5` alone proves nothing: people give their own data that name to feed PointNet.
_SIGNS = [
    (known, re.compile(rf"/{pattern}(?:\.gz)?$"), marker)
    for known, pattern, marker in (
        (_MODELNET_HDF5, r"modelnet40_ply_hdf5_2048(?:\.zip)?/[^/]+\.h5", None),
        (_MODELNET_HDF5, r"ply_data_(train|test)(\d+)\.h5", r"ply_data_\1_\2_id2file.json"),
        (_MODELNET_RESAMPLED, r"modelnet40_normal_resampled(?:\.zip)?/[^/]+/[^/]+\.txt", None),
        (_MODELNET_RESAMPLED, r"(\w+)/\1_\d{4}\.txt", "modelnet40_shape_names.txt"),
        (KnownSet("ScanObjectNN", "y"), r"(?:training|test)_objectdataset\w*\.h5", None),
        (KnownSet("ShapeNetCore", "y"), r"models/model_normalized\.obj", None),
        (_SHAPENET_PART, r"\d{8}/(?:points/)?[^/]+", "synsetoffset2category.txt"),
        (_SHAPENET_PART, r"ply_data_(?:train|val|test)\d+\.h5", "all_object_categories.txt"),
    )
]


def known_set(path: Path, exists: Callable[[Path], bool] = is_file) -> KnownSet | None:
    """The set that a file belongs to. A caller with many files may cache `exists`."""
    text = Path(normpath(path.absolute())).as_posix()
    for known, pattern, marker in _SIGNS:
        found = pattern.search(text)
        if found and (marker is None or exists(Path(text[: found.start() + 1], found.expand(marker)))):
            return known
    return None
