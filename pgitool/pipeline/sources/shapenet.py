"""ShapeNetPart's folders: classes named by synset, and splits listed in JSON."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pgitool.errors import PgiError
from pgitool.pipeline.sources.splits import split_mentioned
from pgitool.settings import SPLITS

if TYPE_CHECKING:
    from pgitool.pipeline.sources.folders import Entry

CLASS_LIST = "synsetoffset2category.txt"


def with_shapenet_lists(root: Path, entries: Iterable["Entry"]) -> Iterator["Entry"]:
    """`entries` with the class names and splits that `root` lists for them, if it lists any."""
    root, synset = root.resolve(), None
    if root.name in _class_names(root.parent / CLASS_LIST):  # one category alone
        root, synset = root.parent, root.name
    names, splits = _class_names(root / CLASS_LIST), _splits(root / "train_test_split")
    for entry in entries:
        if synset:
            entry = entry._replace(label=synset)
        if entry.label and (names or splits):
            stem = entry.name.rpartition("/")[2].rpartition(".")[0]
            split = entry.split or splits.get((entry.label, stem))
            entry = entry._replace(label=names.get(entry.label, entry.label), split=split)
        yield entry


def _class_names(file: Path) -> dict[str, str]:
    lines = file.read_text("utf-8-sig", "replace").splitlines() if os.access(file, os.R_OK) else []
    return {words[-1]: " ".join(words[:-1]) for words in map(str.split, lines) if len(words) > 1}


def _splits(folder: Path) -> dict[tuple[str, ...], str]:
    """By synset and stem, from lists of `shape_data/<synset>/<stem>`. Test wins where lists disagree."""
    splits: dict[tuple[str, ...], str] = {}
    for split in SPLITS:
        for file in sorted(folder.glob("[!.]*.json")):
            if split_mentioned(file.stem) == split:
                try:
                    splits |= {tuple(name.split("/")[-2:]): split for name in json.loads(file.read_bytes())}
                except (ValueError, TypeError, AttributeError):
                    raise PgiError(f"{file} is not a JSON list of shapes' names; restore it") from None
    return splits
