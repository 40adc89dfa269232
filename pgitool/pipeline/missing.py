"""Telling files that were deleted from files that are only out of reach, as on a drive that is away."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pgitool.errors import ShapeError, StoreError
from pgitool.io.files import file_bytes, is_file, is_folder, list_folder
from pgitool.io.problems import impostor
from pgitool.io.read import content_hash


class Missing:
    """Counts the stored shapes that are out of reach, by what hides them.

    An empty folder may be a mount point, so it hides its former shapes unless `prune` is set.
    """

    def __init__(self, prune: bool) -> None:
        self.prune, self.shapes = prune, Counter[str]()
        self._causes: dict[Path, str | None] = {}

    def hides(self, root: Path, name: str, item: int, counted: bool) -> bool:
        """Whether the shape `name` may still be there, though it cannot be reached."""
        path, steps = root, PurePosixPath(name).parts
        for depth, step in enumerate(steps, 1):
            path /= step
            if path not in self._causes:
                if len(self._causes) > 4096:
                    self._causes.clear()
                self._causes[path] = self._cause(path)
            cause = self._causes[path]
            if not cause and item and depth == len(steps) and is_file(path) and hash_of(path, 0) is None:
                cause = f"{path} cannot be opened"  # a packed file, which is then listed as one shape
            if cause:
                self.shapes[cause] += counted
                return True
        return False

    def messages(self) -> list[str]:
        return [f"{cause} ({count:,} stored shapes)" for cause, count in self.shapes.items() if count]

    def _cause(self, path: Path) -> str | None:
        try:
            if os.path.lexists(path) and not os.access(path, os.R_OK):
                return f"{path} cannot be opened"
            if not is_folder(path):
                return None
            files, folders = list_folder(path)
            if os.path.lexists(path):
                os.stat(f"{path}/.")  # noqa: PTH116  a folder may allow listing and not entering
        except (OSError, ShapeError):
            return f"{path} cannot be opened"
        empty = all(name.startswith(".") for name in [*files, *dict(folders)])
        return f"{path} is empty" if empty and not self.prune else None


def hash_of(path: Path, item: int) -> str | None:
    """None if the shape cannot be opened."""
    with suppress(ShapeError):
        return content_hash(path, item)
    return None


def is_stand_in(path: Path) -> bool:
    """Whether a file only stands for its data, as a Git LFS pointer or a cloud drive's empty file does."""
    with suppress(OSError, ShapeError):
        return bool(impostor(file_bytes(path, 512)))
    return False


def refuse_loss(source: Path, gone: int, held: int) -> None:
    if 2 * gone > held:
        raise StoreError(
            f"{gone:,} of the {held:,} stored shapes of {source} were not found, so nothing was changed",
            "bring them back if a drive is away, or add --prune to remove them from the store",
        )
