"""Putting a finished successor in the place of a store, for `--overwrite`."""

import hashlib
import os
import shutil
from pathlib import Path

from pgitool.errors import StoreError
from pgitool.store.location import Location, for_each, remove_folder
from pgitool.store.s3_path import S3Path

# Both lie in an array's folder, where Zarr lists nothing.
LOCK = "shapes/seal/lock"
SUCCESSOR = "shapes/seal/successor"  # on S3, where a writer may have no rights outside the store's prefix

OURS = ("zarr.json", "shapes", "points", "pgi", "embeddings", "Thumbs.db", ".DS_Store")


def successor(path: Location) -> Location:
    """Where the store that is to replace `path` is made."""
    return path / SUCCESSOR if isinstance(path, S3Path) else _beside(path, "new")


def refuse_foreign_files(path: Location) -> None:
    if isinstance(path, S3Path):
        names = {name.partition("/")[0] for name, _ in path.sizes()}
    else:
        names = {entry.name for entry in path.glob("*") if entry.suffix != ".partial"}
    if foreign := names.difference(OURS):
        raise StoreError(
            f"--overwrite would delete {path / min(foreign)}, which is no part of a store; move it away"
        )


def replace(path: Location) -> None:
    """If this is cut short, the successor is still whole and the same command goes on from it."""
    if isinstance(path, S3Path):
        _copy_over(path)
        return
    real, old = path.resolve(), _beside(path, "old")
    if real.exists():
        shutil.rmtree(old, ignore_errors=True)
        real.rename(old)
    _beside(path, "new").rename(real)
    shutil.rmtree(old, ignore_errors=True)


def _beside(path: Path, age: str) -> Path:
    real = path.resolve()
    spelled = os.fsencode(real.name)
    name = real.name if len(spelled) < 240 else hashlib.sha256(spelled).hexdigest()  # 255 bytes are allowed
    return real.with_name(f".{name}.pgitool-{age}")


def _copy_over(path: S3Path) -> None:
    """S3 cannot rename. The header goes first and comes back last, so that no reader opens a mixture."""
    fresh = path / SUCCESSOR
    new = {name for name, _ in fresh.sizes()}
    old = {name for name, _ in path.sizes() if name.partition("/")[0] in OURS}
    (path / "zarr.json").unlink()
    for_each(path, S3Path.unlink, [path / name for name in old - new - {LOCK} if SUCCESSOR not in name])
    for_each(path, lambda name: (path / name).copy_from(fresh / name), new - {"zarr.json"})
    (path / "zarr.json").copy_from(fresh / "zarr.json")
    (fresh / "zarr.json").unlink()
    remove_folder(fresh)
