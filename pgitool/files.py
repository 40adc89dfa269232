"""Writing that survives a kill, and locks that die with their process."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pgitool.errors import PgiError

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def as_paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a reader finds the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")  # machines share process numbers
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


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
    return PgiError(f"another process is writing to {what}; wait until it ends")
