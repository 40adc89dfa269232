"""Finding the shapes under a folder, with their classes and splits."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pgitool.errors import PgiError, ShapeError
from pgitool.io.names import composed, matching_key
from pgitool.io.read import READERS
from pgitool.pipeline.sources.kinds import LIST_OR_NOTES, file_kind, folder_kind, is_hidden, suffix_of
from pgitool.pipeline.sources.labels import Labels, read_labels
from pgitool.pipeline.sources.shapenet import with_shapenet_lists
from pgitool.pipeline.sources.splits import read_split_lists, split_mentioned, split_named

__all__ = ["Entry", "Listing", "discover", "read_labels"]

LabelRows = Mapping[str, tuple[str | None, str | None]]


class Entry(NamedTuple):
    name: str  # The path from the listing's root, with / and its extension.
    item: int  # Which shape of a packed file; otherwise 0.
    label: str | None
    split: str | None  # "train", "val" or "test"


@dataclass
class Listing:
    root: Path
    entries: list[Entry] = field(default_factory=list)  # Sorted by name, then item.
    passed_over: Counter[str] = field(default_factory=Counter)  # By kind; a whole folder counts once.
    labelled: set[str] = field(default_factory=set)  # The keys of `labels` that matched a file.
    split_origins: Counter[str] = field(default_factory=Counter)  # Shapes by what gave them their split.

    def check(self, source: Path) -> None:
        """Refuse a listing that is not fit to be sampled."""
        if not self.entries:
            raise PgiError(
                f"no shapes in {source}; name a folder with files that end in {', '.join(READERS)}"
            )


class _Folder(NamedTuple):
    """A folder to list, and what the folders above it say about its files."""

    path: Path
    prefix: str = ""
    label: str | None = None
    split: str | None = None
    listed: Mapping[str, str] = {}  # Splits by file stem, from list files.
    trail: tuple[Path, ...] = ()  # Real paths of the folders that lead here, itself last.

    def child(self, name: str, real: Path) -> "_Folder":
        split = split_named(name)
        label = self.label or (None if split else composed(name))
        prefix = f"{self.prefix}{name}/"
        return _Folder(self.path / name, prefix, label, self.split or split, self.listed, (*self.trail, real))


def discover(source: str | Path, labels: LabelRows | None = None) -> Listing:
    """List the shapes in a folder, at any depth, or in one file.

    A file or folder that cannot be opened is listed too, so that reading it fails with its own message.
    What `labels` gives for a file replaces what its folders say.
    """
    source = Path(source)
    try:
        source.stat()
        if source.is_dir():
            listing = Listing(source)
            labels_file = labels.path.resolve() if isinstance(labels, Labels) else None
            # `train/` and `test/` named as two sources must not be split again at random.
            own = split_named(Path(os.path.normpath(source.absolute())).name)
            for entry in with_shapenet_lists(source, _walk(source, listing.passed_over, labels_file)):
                listing.entries.append(entry if entry.split or not own else entry._replace(split=own))
        else:
            listing = Listing(source.parent, list(_entries(_Folder(source.parent), source.name)))
    except OSError as error:
        raise PgiError(
            f"{source}: cannot be read ({error.strerror}); check the path and its permissions"
        ) from error
    listing.entries.sort()
    if labels:
        _apply(labels, listing)
    listing.split_origins.update("folders and lists" for entry in listing.entries if entry.split)
    return listing


def _walk(root: Path, passed_over: Counter[str], labels_file: Path | None) -> Iterator[Entry]:
    pending = [_Folder(root, trail=(root.resolve(),))]
    while pending:
        folder = pending.pop()
        try:
            files, folders = _list(folder.path)
        except OSError:
            if not folder.prefix:
                raise
            yield Entry(folder.prefix[:-1], 0, None, None)
            continue
        if kind := folder_kind(files):
            passed_over[kind] += 1
            continue
        if labels_file and labels_file.parent == folder.trail[-1] and labels_file.name in files:
            files.remove(labels_file.name)
            passed_over["labels file"] += 1

        shapes, notes = [], []
        for name in files:
            kind = "hidden" if is_hidden(name) else file_kind(folder.path, name)
            if kind is None:
                shapes.append(name)
                continue
            passed_over[kind] += 1
            if kind == LIST_OR_NOTES:
                notes.append(folder.path / name)
        if listed := read_split_lists(notes):
            folder = folder._replace(listed={**folder.listed, **listed})
        for name in shapes:
            yield from _entries(folder, name)

        for name, is_link in folders:
            real = (folder.path / name).resolve() if is_link else folder.trail[-1] / name
            if is_hidden(name):
                passed_over["hidden"] += 1
            elif is_link and any(above.is_relative_to(real) for above in folder.trail):
                passed_over["link loop"] += 1
            else:
                pending.append(folder.child(name, real))


def _list(path: Path) -> tuple[set[str], list[tuple[str, bool]]]:
    """The names of a folder's files, and of its folders with whether each is a link."""
    files, folders = set(), []
    with os.scandir(path) as found:
        for entry in found:
            try:
                is_folder = entry.is_dir()
            except OSError:  # A link to itself, or into a folder that is closed to us.
                is_folder = False
            if is_folder:
                folders.append((entry.name, entry.is_symlink()))
            else:
                files.add(entry.name)
    return files, folders


def _entries(folder: _Folder, name: str) -> Iterator[Entry]:
    known = READERS.get(suffix_of(name))
    split = folder.split
    if folder.listed and not split:
        split = folder.listed.get(matching_key(folder.prefix + name, folder.listed) or "")
    items: list[str | None] = [None]
    if known and known.packed:
        with suppress(ShapeError, OSError):  # Listed as one shape, it fails when it is read.
            items = known.load().contents(folder.path / name)
            split = split or split_mentioned(Path(name).stem)
    name = folder.prefix + name
    for item, label in enumerate(items):
        yield Entry(name, item, label or folder.label, split)


def _apply(labels: LabelRows, listing: Listing) -> None:
    # With the root in front, a row may also name its file from a folder further up.
    root = Path(os.path.normpath(listing.root.absolute())).as_posix()
    for place, entry in enumerate(listing.entries):
        if key := matching_key(f"{root}/{entry.name}", labels):
            label, split = labels[key]
            listing.entries[place] = Entry(entry.name, entry.item, label or entry.label, split or entry.split)
            listing.labelled.add(key)
