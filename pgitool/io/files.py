"""Getting a file's bytes."""

import stat
from pathlib import Path

from pgitool.errors import ShapeError
from pgitool.io.limits import MAX_FILE_BYTES, check_limit


def file_bytes(path: Path, count: int = -1) -> bytes:
    """The whole of a regular file, or up to `count` bytes from its start."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ShapeError("is a folder, not a file; name a file, or check that the folder may be listed")
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
        raise ShapeError("is a pipe or device, not a file; save the data to a file")
    if count < 0:
        check_limit(status.st_size, MAX_FILE_BYTES, "bytes")
    with path.open("rb", buffering=0) as file:
        return file.read(count)
