"""Making, locking and replacing stores and their encodings."""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pgitool.errors import StoreError
from pgitool.files import sole_writer
from pgitool.settings import Encoding, Sampling
from pgitool.store.arrays import read_bytes, write_bytes
from pgitool.store.format import (
    MAX_SHARD_ROWS,
    SHARD_BYTES,
    VERSION,
    DamagedHeaderError,
    encoded_columns,
    read_header,
    rows_within,
    write_header,
)
from pgitool.store.store import Store, is_store
from pgitool.store.table import Table


def lock(path: Path) -> AbstractContextManager[None]:
    """Be the store's only writer. The lock lies in an array's folder, where Zarr does not list it."""
    return sole_writer(path / "shapes" / "seal" / "lock", path)


@contextmanager
def building(
    path: Path, sampling: Sampling, sources: list[dict[str, Any]], overwrite: bool
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Lock the store at `path`, new or old, and yield the folder to write to and its header.

    With `overwrite` that folder lies beside the old store, and takes its place once the block has ended.
    """
    if path.exists() and not is_store(path) and not _is_empty(path):
        raise StoreError(f"{path} exists and is not a pgitool store; end the command with a new name for one")
    real = path.resolve()
    fresh, old = (real.with_name(f".{real.name}.pgitool-{age}") for age in ("new", "old"))
    replacing = overwrite and (is_store(path) or is_store(fresh))
    with ExitStack() as locks:
        if is_store(path) or not replacing:
            locks.enter_context(lock(path))
        if replacing:
            _refuse_foreign_files(path)
            with suppress(DamagedHeaderError):
                read_header(path, "")  # refuses a newer format, which may hold more than we know of
            if fresh.exists() and not _resumable(fresh, sampling, sources):
                shutil.rmtree(fresh)
            locks.enter_context(lock(fresh))
        folder = fresh if replacing else path
        yield folder, _header(folder, sampling)
    if replacing:
        if real.exists():
            shutil.rmtree(old, ignore_errors=True)
            real.rename(old)
        fresh.rename(real)
        shutil.rmtree(old, ignore_errors=True)


def save_header(folder: Path, header: dict[str, Any]) -> Store:
    """Write the root attribute, size the arrays of shapes to it, and reopen the store."""
    write_header(folder, header)
    store = Store(folder)
    store.shapes.declare()
    return store


def start_encoding(
    store: Store, name: str, encoding: Encoding, measures: list[str], weights: bytes | None, overwrite: bool
) -> Table:
    """The table of the encoding `name`, new or to be brought up to date. The caller holds the lock."""
    if not re.fullmatch(r"[^\W_][\w.+-]{0,99}", name) or name == "zarr.json":
        raise StoreError(f"{name!r} cannot name an encoding; use letters, digits and . _ + -")
    names = store.embeddings if encoding.width else store.encodings  # the header's own list
    for other in store.encodings + store.embeddings:
        if other.lower() == name.lower() and (other != name or name not in names):
            raise StoreError(f"the store has an encoding named {other}; choose another --name")
    try:
        before = store.encoding(name)
    except StoreError:
        before = None
    if before is not None and before != encoding and not overwrite:
        differs = "weights" if before.options(name) == encoding.options(name) else "settings"
        raise StoreError(
            f"{name} was made with other {differs} ({before.options(name)}); "
            "choose another --name, or replace it with --overwrite"
        )
    group = store.path / encoding.group(name)
    names[:] = [other for other in names if other != name]
    if before != encoding:
        write_header(store.path, store.header)
        if group.exists():
            shutil.rmtree(group)
    widest = encoded_columns("", store.sampling.points, encoding, measures)[0]
    shard_rows = rows_within(SHARD_BYTES, widest.row_bytes, store.shapes.shard_rows)
    write_header(group.parent, None)
    write_header(group, {"settings": asdict(encoding), "measures": measures, "shard_rows": shard_rows})
    if weights is not None and read_bytes(group / "weights") != weights:
        write_bytes(group / "weights", weights)
    names.append(name)
    write_header(store.path, store.header)
    table = store.encoded_table(name)
    table.declare()
    return table


def _header(folder: Path, sampling: Sampling) -> dict[str, Any]:
    if not (folder / "zarr.json").exists() and not (folder / "points").exists():
        return {
            "version": VERSION,
            "sampling": asdict(sampling),
            "rows": 0,
            "shard_rows": rows_within(SHARD_BYTES, 12 * sampling.points, MAX_SHARD_ROWS),
            "sources": [],
            "classes": [],
            "parts": [],
            "encodings": [],
            "embeddings": [],
        }
    header = read_header(folder, "add --overwrite to make the store again")
    if header["sampling"] != asdict(sampling):
        raise StoreError(
            f"{folder} was sampled with {Sampling(**header['sampling']).options()}; "
            "give the same options, name another store, or replace it with --overwrite"
        )
    return header


def _resumable(folder: Path, sampling: Sampling, sources: list[dict[str, Any]]) -> bool:
    """Whether an unfinished successor was begun by this very command."""
    try:
        return _header(folder, sampling)["sources"] == sources
    except StoreError:
        return False


def _is_empty(path: Path) -> bool:
    """No file of the user's is in it: at most the first folder of a store that was killed at birth."""
    return path.is_dir() and all(entry == path / "shapes" and entry.is_dir() for entry in path.rglob("*"))


def _refuse_foreign_files(path: Path) -> None:
    ours = ("zarr.json", "shapes", "points", "pgi", "embeddings", "Thumbs.db", ".DS_Store")
    for entry in path.glob("*"):
        if entry.name not in ours and entry.suffix != ".partial":
            raise StoreError(f"--overwrite would delete {entry}, which is no part of a store; move it away")
