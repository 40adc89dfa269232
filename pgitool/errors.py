"""The one kind of failure that users are meant to read."""

from copy import copy
from os import PathLike
from typing import Self


class PgiError(Exception):
    """Something the user can fix. It reads `path: problem; fix`, without the parts that it lacks."""

    def __init__(self, problem: str, fix: str | None = None, path: str | PathLike[str] | None = None) -> None:
        super().__init__(problem)
        self.problem, self.fix, self.path = problem, fix, path

    def __str__(self) -> str:
        return f"{self.what}; {self.fix}" if self.fix else self.what

    @property
    def what(self) -> str:
        """The message without the fix."""
        return self.problem if self.path is None else f"{self.path}: {self.problem}"

    def at(self, path: str | PathLike[str]) -> Self:
        """The same error, blamed on `path`. Another path that it names becomes part of the problem."""
        error = copy(self)
        error.problem, error.path = self.problem if str(self.path) == str(path) else self.what, path
        return error


class ShapeError(PgiError):
    """A file or array does not hold a usable shape."""


class StoreError(PgiError):
    """A store is missing, unfinished, damaged or made with other settings."""


class AccessError(PgiError):
    """A server was out of reach, or refused. This says nothing of the data, so it is no `StoreError`."""
