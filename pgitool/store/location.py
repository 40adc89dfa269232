"""Where a store lies, in a folder or on S3, and its files in either case."""

import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from pgitool.errors import PgiError
from pgitool.files import write_whole
from pgitool.store.s3_path import S3Path
from pgitool.threads import prefetch

Location = Path | S3Path
Named = str | os.PathLike[str] | S3Path

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS = 8  # that one call of `each` has under way
URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+):/(.*)", re.DOTALL)  # one slash, since `Path` drops the second


def locate(store: Named) -> Location:
    if isinstance(store, S3Path):
        return store
    if not (url := URL.fullmatch(os.fspath(store))):
        return Path(store)
    if url[1].lower() != "s3":
        raise PgiError(f"a store cannot lie at {url[1]}://; name a folder, or s3://bucket/prefix")
    return S3Path.parse(url[2])


def read_file(file: Location) -> bytes | None:
    """None if it is not there. Any other failure raises, so that sound data is never taken for lost."""
    try:
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def write_file(file: Location, data: bytes) -> None:
    """Replace `file` in one step."""
    if isinstance(file, Path):
        write_whole(file, data)
    else:
        file.write_bytes(data)


def file_sizes(folder: Location) -> Iterator[tuple[str, int]]:
    """The files under `folder`, by their paths from there."""
    if isinstance(folder, S3Path):
        yield from folder.sizes()
    else:
        files = (file for file in folder.rglob("*") if file.is_file())
        yield from ((file.relative_to(folder).as_posix(), file.stat().st_size) for file in files)


def remove_folder(folder: Location) -> None:
    if isinstance(folder, S3Path):
        for_each(folder, S3Path.unlink, [folder / name for name, _ in folder.sizes()])
    elif folder.exists():
        shutil.rmtree(folder)


def each(where: Location, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, for a function that reads or writes at `where`. On S3 several calls wait side by side."""
    return map(function, items) if isinstance(where, Path) else prefetch(function, items, REQUESTS, wait=True)


def for_each(where: Location, function: Callable[[Item], object], items: Iterable[Item]) -> None:
    deque(each(where, function, items), maxlen=0)


def whereabouts(target: Location, holder: Location) -> dict[str, str]:
    """How the folder `holder` records `target`, so that either can be found after both moved together."""
    target, holder = target.resolve(), holder.resolve()
    if isinstance(target, Path) and isinstance(holder, Path) and target.anchor == holder.anchor:
        return {"path": str(target), "relative": Path(os.path.relpath(target, holder)).as_posix()}
    return {"path": str(target), "relative": target.as_posix() if isinstance(target, Path) else str(target)}


def places(record: dict[str, str], holder: Location) -> list[Path]:
    """Where a folder or file recorded by `whereabouts` may be now, likeliest first."""
    moved = [(holder.resolve() / record["relative"]).resolve()] if isinstance(holder, Path) else []
    return [*moved, Path(record["path"])]


def is_recorded(target: Location, record: dict[str, str], holder: Location) -> bool:
    """Whether `record`, which `whereabouts` made for `holder`, means `target`."""
    if isinstance(target, S3Path):
        return str(target) == record["path"]
    return target.resolve() in places(record, holder)
