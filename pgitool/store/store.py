"""A store, opened for reading."""

import os
import shlex
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pgitool.errors import StoreError
from pgitool.files import places
from pgitool.report import log
from pgitool.settings import Encoding, Sampling
from pgitool.store.format import Rows, Status, image_columns, read_header, shape_columns
from pgitool.store.table import Table

SUMMARY = ["name", "source", "item", "draw", "status", "hash", "digest", "label", "split", "up", "count"]


class Store:
    """The store at `path`. Every read is checked: unfinished, damaged or stale data raises `StoreError`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not is_store(self.path):
            found = "is not a pgitool store" if self.path.exists() else "does not exist"
            raise StoreError(f"{self.path} {found}; make a store with `pgitool sample SOURCE {self.quoted}`")
        mend = f"make the store with `pgitool sample SOURCE {self.quoted} --overwrite`"
        self.header = read_header(self.path, mend)
        self.sampling = Sampling(**self.header["sampling"])
        self.classes: list[str] = self.header["classes"]
        self.encodings: list[str] = self.header["encodings"]  # oldest first
        self.shapes = Table(
            self.path,
            "shapes",
            shape_columns(self.sampling.points),
            self.header["rows"],
            self.header["shard_rows"],
            "run " + " and ".join(f"`{command}`" for command in self._sample_commands()),
        )

    def __len__(self) -> int:
        return self.shapes.rows

    @property
    def quoted(self) -> str:
        """The store's path as a word of a shell command."""
        return shlex.quote(str(self.path))

    @cached_property
    def summary(self) -> Rows:
        """The columns `SUMMARY` of every row."""
        return self.shapes.read(SUMMARY)

    @property
    def good(self) -> np.ndarray:
        """Which rows hold a shape."""
        return self.summary["status"] == Status.GOOD

    def read(self, names: list[str], rows: np.ndarray | None = None) -> Rows:
        """Arrays of `shapes/` and `points/`, by the last part of their paths, at `rows` (default: all)."""
        return self.shapes.read(names, rows)

    def source_path(self, source: int) -> Path:
        """Where SOURCE number `source` is now, or else where it was."""
        candidates = places(self.header["sources"][source], self.path)
        return next((place for place in candidates if place.exists()), candidates[-1])

    def source_file(self, row: int) -> Path:
        """The file that a row was sampled from. It may since have moved or changed: compare `hash`."""
        source = int(self.summary["source"][row])
        place = self.source_path(source)
        return place / str(self.summary["name"][row]) if self.header["sources"][source]["folder"] else place

    def encoding(self, name: str) -> Encoding:
        """The settings of the images `pgi/<name>`."""
        return Encoding(**self._encoding_header(name)["settings"])

    def image_table(self, name: str) -> Table:
        header, group = self._encoding_header(name), f"pgi/{name}"
        encoding = Encoding(**header["settings"])
        columns = image_columns(group, self.sampling.points, encoding.resolution, header["measures"])
        mend = f"run `pgitool encode {self.quoted} {encoding.options(name)}`"
        return Table(self.path, group, columns, len(self), header["shard_rows"], mend)

    def read_images(self, name: str, names: list[str], rows: np.ndarray) -> Rows:
        """Arrays of `pgi/<name>` (`image`, `index`, measures) at `rows`, if made from today's points."""
        table = self.image_table(name)
        found = table.read([*names, "digest"], rows)
        stale = np.count_nonzero(found.pop("digest") != self.summary["digest"][rows])
        if stale:
            raise StoreError(f"{stale} shapes changed after {name} was encoded; {table.mend}")
        return found

    def choose_encoding(self, name: str | None) -> str:
        """`name`, or else the last lossless encoding."""
        if name is not None:
            self.encoding(name)
            return name
        for name in reversed(self.encodings):
            if self.encoding(name).resample == "lossless":
                log.info("Using the encoding %s", name)
                return name
        lacks = "no lossless encoding" if self.encodings else "no encoding"
        raise StoreError(f"{self.path} has {lacks} yet; run `pgitool encode {self.quoted}`")

    def _encoding_header(self, name: str) -> dict[str, Any]:
        if name not in self.encodings:
            raise StoreError(
                f"{self.path} has no encoding named {name!r} (it has: {', '.join(self.encodings) or 'none'}); "
                f"make one with `pgitool encode {self.quoted}`"
            )
        return read_header(self.path / "pgi" / name, "run the `pgitool encode` command that made it")

    def _sample_commands(self) -> list[str]:
        """The commands that bring the store up to date: one for each set of options that sources share."""
        by_options: dict[str, list[str]] = {}
        for number, source in enumerate(self.header["sources"]):
            options = f" {self.sampling.options()}" * (self.sampling != Sampling())
            for key in ("up", "labels"):
                options += f" --{key} {shlex.quote(source[key])}" if source[key] else ""
            by_options.setdefault(options, []).append(str(self.source_path(number)))
        return [
            f"pgitool sample {shlex.join(paths) if len(paths) <= 8 else 'SOURCE...'} {self.quoted}{options}"
            for options, paths in by_options.items()
        ]


def is_store(path: Path) -> bool:
    """Whether pgitool made the folder `path`, even if it never finished or the folder is damaged."""
    return (path / "shapes" / "seal").is_dir()


def open_store(store: Store | str | os.PathLike[str] | None = None) -> Store:
    """Open `store`; without one, `$PGITOOL_STORE`, else the only store in the current folder."""
    if store is not None:
        return store if isinstance(store, Store) else Store(store)
    if named := os.environ.get("PGITOOL_STORE"):
        log.info("Using the store %s, from $PGITOOL_STORE", named)
        return Store(named)
    found = sorted(
        entry for entry in Path().iterdir() if not entry.name.startswith(".") and _may_be_store(entry)
    )
    if not found:
        raise StoreError(
            "no store in this folder; name one, or make one with `pgitool sample SOURCE out.zarr`"
        )
    if len(found) > 1:
        raise StoreError(
            f"several stores in this folder: {', '.join(map(str, found))}; name one, or set $PGITOOL_STORE"
        )
    log.info("Using the store %s", found[0])
    return Store(found[0])


def _may_be_store(path: Path) -> bool:
    return os.access(path, os.X_OK) and is_store(path)
