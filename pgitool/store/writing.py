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
from pgitool.store.format import (
    MAX_SHARD_ROWS,
    SHARD_BYTES,
    VERSION,
    DamagedHeaderError,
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
def building(path: Path, sampling: Sampling, overwrite: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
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
            if is_store(fresh) and not _resumable(fresh, sampling):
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
    store: Store, name: str, encoding: Encoding, measures: list[str], overwrite: bool
) -> Table:
    """The table `pgi/<name>`, new or to be brought up to date. The caller holds the lock."""
    if not re.fullmatch(r"[^\W_][\w.+-]{0,99}", name) or name == "zarr.json":
        raise StoreError(f"{name!r} cannot name an encoding; use letters, digits and . _ + -")
    if twin := next((old for old in store.encodings if old != name and old.lower() == name.lower()), None):
        raise StoreError(f"{name} and {twin} would be one folder on some disks; choose another --name")
    group = store.path / "pgi" / name
    try:
        before = store.encoding(name)
    except StoreError:
        before = None
    if before is not None and before != encoding and not overwrite:
        raise StoreError(
            f"{name} was made with other settings ({before.options(name)}); "
            "choose another --name, or replace it with --overwrite"
        )
    others = [other for other in store.encodings if other != name]
    if before != encoding:
        _list_encodings(store, others)
        if group.exists():
            shutil.rmtree(group)
    shard_rows = rows_within(SHARD_BYTES, 12 * encoding.resolution**2, store.shapes.shard_rows)
    write_header(store.path / "pgi", None)
    write_header(group, {"settings": asdict(encoding), "measures": measures, "shard_rows": shard_rows})
    _list_encodings(store, [*others, name])
    table = store.image_table(name)
    table.declare()
    return table


def _list_encodings(store: Store, names: list[str]) -> None:
    store.encodings[:] = names  # the header's own list
    write_header(store.path, store.header)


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
        }
    header = read_header(folder, "add --overwrite to make the store again")
    if header["sampling"] != asdict(sampling):
        raise StoreError(
            f"{folder} was sampled with {Sampling(**header['sampling']).options()}; "
            "give the same options, name another store, or replace it with --overwrite"
        )
    return header


def _resumable(folder: Path, sampling: Sampling) -> bool:
    try:
        _header(folder, sampling)
    except StoreError:
        return False
    return True


def _is_empty(path: Path) -> bool:
    """No file of the user's is in it: at most the first folder of a store that was killed at birth."""
    return path.is_dir() and all(entry == path / "shapes" and entry.is_dir() for entry in path.rglob("*"))


def _refuse_foreign_files(path: Path) -> None:
    ours = ("zarr.json", "shapes", "points", "pgi", "embeddings", "Thumbs.db", ".DS_Store")
    for entry in path.glob("*"):
        if entry.name not in ours and entry.suffix != ".partial":
            raise StoreError(f"--overwrite would delete {entry}, which is no part of a store; move it away")
