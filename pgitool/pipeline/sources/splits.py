"""Splits as the names of folders and files give them, and as list files do."""

import re
from collections.abc import Iterable
from pathlib import Path

from pgitool.io.names import name_key

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_named(name: str) -> str | None:
    """train, val or test, if `name` is a spelling of one."""
    return _SPLITS.get(name.lower())


def split_mentioned(name: str) -> str | None:
    """The one split among the words of a file name such as `ply_data_train0.h5`."""
    found = {split_named(word) for word in re.findall(r"[^\W\d_]+", name)} - {None}
    return found.pop() if len(found) == 1 else None


def read_split_lists(paths: Iterable[Path]) -> dict[str, str]:
    """Splits by shape name, from those of `paths` that are named like `modelnet40_train.txt`.

    Where lists disagree, test wins over val and val over train, so that no test shape is trained on.
    """
    lists = [(split, path) for path in paths if (split := split_mentioned(path.stem))]
    listed = {}
    for split, path in sorted(lists, key=lambda pair: ("train", "val", "test").index(pair[0])):
        for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            if line.strip():
                listed[name_key(line)] = split
    return listed
