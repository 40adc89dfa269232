"""Making, locking and replacing stores and their encodings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pgitool.errors import StoreError
from pgitool.files import sole_writer
from pgitool.settings import Encoding, Sampling, check_name
from pgitool.store.arrays import name_dimension, read_bytes, write_bytes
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
from pgitool.store.lease import leased
from pgitool.store.location import Location, remove_folder
from pgitool.store.replacing import LOCK, refuse_foreign_files, replace, successor
from pgitool.store.s3_path import S3Path
from pgitool.store.store import Store, is_store
from pgitool.store.table import Table

WRITER = "shapes/seal/writer"  # holds the word by which a cluster's workers know that they may still write


@contextmanager
def lock(path: Location) -> Iterator[None]:
    """Be the store's only writer."""
    with leased(path / LOCK, path) if isinstance(path, S3Path) else sole_writer(path / LOCK, path):
        (path / WRITER).unlink(missing_ok=True)  # the workers of a client that was killed may live on
        yield


@contextmanager
def building(
    path: Location, sampling: Sampling, sources: list[dict[str, Any]], overwrite: bool
) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Lock the store at `path`, new or old, and yield the folder to write to and its header.

    With `overwrite` that folder is a new one, and takes the old store's place once the block has ended.
    """
    found, fresh = is_store(path), successor(path)
    if not found and not _is_vacant(path):
        raise StoreError(f"{path} exists and is not a pgitool store; end the command with a new name for one")
    replacing = overwrite and (found or is_store(fresh))
    with ExitStack() as locks:
        if found or not replacing:
            locks.enter_context(lock(path))
        if replacing:
            refuse_foreign_files(path)
            with suppress(DamagedHeaderError):
                read_header(path, "")  # refuses a newer format, which may hold more than we know of
            if not _resumable(fresh, sampling, sources):
                remove_folder(fresh)
            if isinstance(fresh, Path):
                locks.enter_context(lock(fresh))
            else:  # it lies under the store's own lease
                (fresh / WRITER).unlink()
        folder = fresh if replacing else path
        yield folder, _header(folder, sampling)
        if replacing:
            if isinstance(path, Path):
                locks.close()  # not every system moves a folder with a file open in it
            replace(path)


def save_header(folder: Location, header: dict[str, Any]) -> Store:
    """Write the root attribute, size the arrays of shapes to it, and reopen the store."""
    write_header(folder, header)
    store = Store(folder)
    store.shapes.declare()
    return store


def start_encoding(
    store: Store, name: str, encoding: Encoding, measures: list[str], weights: bytes | None, overwrite: bool
) -> Table:
    """The table of the encoding `name`, new or to be brought up to date. The caller holds the lock."""
    check_name("an encoding", name)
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
        remove_folder(group)
    widest = encoded_columns("", store.sampling.points, encoding, measures)[0]
    shard_rows = rows_within(SHARD_BYTES, widest.row_bytes, store.shapes.shard_rows)
    write_header(group.parent, None)
    write_header(group, {"settings": asdict(encoding), "measures": measures, "shard_rows": shard_rows})
    if weights is not None and read_bytes(group / "weights") != weights:
        write_bytes(group / "weights", weights)
    for array in ("weights", "search"):
        name_dimension(group / array)
    names.append(name)
    write_header(store.path, store.header)
    table = store.encoded_table(name)
    table.declare()
    return table


def _header(folder: Location, sampling: Sampling) -> dict[str, Any]:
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


def _resumable(folder: Location, sampling: Sampling, sources: list[dict[str, Any]]) -> bool:
    """Whether an unfinished successor was begun by this very command."""
    try:
        return _header(folder, sampling)["sources"] == sources
    except StoreError:
        return False


def _is_vacant(path: Location) -> bool:
    """No file of the user's is there: at most the first folder of a store that was killed at birth."""
    if isinstance(path, S3Path):
        return next(path.sizes(), None) is None
    return not path.exists() or (
        path.is_dir() and all(entry == path / "shapes" and entry.is_dir() for entry in path.rglob("*"))
    )
