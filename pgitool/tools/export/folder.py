"""The folder that an export writes into."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pgitool.errors import PgiError


class OutputFolder:
    """Files appear whole or not at all. One that exists must have the same content, unless `overwrite`."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite, self._real = path, overwrite, path.resolve()
        self.written = self.unchanged = 0

    def clear(self, name: str, unless: bytes | None = None) -> None:
        """Remove a file that would not fit this export, `unless` it has that content."""
        file = self.path / name
        if unless is None or not file.is_file() or file.read_bytes() != unless:
            self._require_free(file)
            file.unlink(missing_ok=True)

    def write(self, name: str, data: bytes) -> None:
        with self.open(name) as file:
            file.write(data)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        file = self.path / name
        if not file.parent.resolve().is_relative_to(self._real):
            raise PgiError(f"{file.parent} leads out of {self.path}; remove the link, or export elsewhere")
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{file.name}.{os.getpid()}.partial")
        partial.unlink(missing_ok=True)
        try:
            with partial.open("xb") as opened:
                yield opened
            if file.is_file() and filecmp.cmp(partial, file, shallow=False):
                self.unchanged += 1
            else:
                self._require_free(file)
                partial.replace(file)  # a link is replaced, not followed
                self.written += 1
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or str(file)) from error
        finally:
            partial.unlink(missing_ok=True)

    def _require_free(self, file: Path) -> None:
        if os.path.lexists(file) and not self.overwrite:
            raise PgiError(f"{file} exists, with other content; add --overwrite, or choose another --output")
