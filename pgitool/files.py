"""Writing that survives a kill, and locks that die with their process."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pgitool.errors import PgiError

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def as_paths(files: Files) -> list[Path]:
    try:
        return [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
    except TypeError:
        fix = "for a shape in memory call load(run).predict, upsample_cloud or score_cloud"
        raise PgiError(f"this takes files or folders, not a {type(files).__name__}", fix) from None


@contextmanager
def open_whole(path: Path, replace_if: Callable[[Path], bool] | None = None) -> Iterator[BinaryIO]:
    """A file that replaces `path` in one step after the block, so that no reader ever finds a part of it.

    `replace_if` is shown the finished temporary file, and may keep `path` as it is. A link is replaced, not
    followed. A kill leaves a hidden `*.partial` file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # `path` may have the longest name allowed, and machines share process numbers.
    partial = path.parent / f".{os.urandom(8).hex()}.partial"
    try:
        with partial.open("x+b") as file:
            yield file
        if replace_if is None or replace_if(partial):
            partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    with open_whole(path) as file:
        file.write(data)


@contextmanager
def sole_writer(lock: Path, what: Path) -> Iterator[None]:
    """Hold the file `lock` on behalf of the folder `what`, or refuse at once."""
    from filelock import FileLock, Timeout

    held = FileLock(lock, blocking=False)
    try:
        held.acquire()
    except Timeout:
        raise busy(what) from None
    try:
        yield
    finally:
        held.release()


def busy(what: object) -> PgiError:
    return PgiError(f"another process is writing to {what}", "wait until it ends")
