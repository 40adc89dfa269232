"""What every task needs to apply a run to files that are in no store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from pgitool.encoders import Encode, load_encoder
from pgitool.files import Files, as_paths
from pgitool.pipeline.sources.folders import discover
from pgitool.settings import Encoding
from pgitool.training.runs import Run


class Named(NamedTuple):
    path: Path
    item: int  # which shape of a packed file
    name: str  # its path below the folder that was given
    label: str | None = None  # the class that this folder gives it


def shapes_in(files: Files) -> Iterator[Named]:
    """Files as they are, and the shapes in folders. What holds none is listed too, and fails when read."""
    for path in as_paths(files):
        listing = discover(path) if path.exists() else None
        if listing is not None and listing.entries:
            yield from (
                Named(listing.root / entry.name, entry.item, entry.name, entry.label)
                for entry in listing.entries
            )
        else:
            yield Named(path, 0, path.name)


def encoder_of(run: Run, device: str | None) -> AbstractContextManager[Encode | None]:
    """Encodes as the run's store did; None for a run that reads points."""
    if run.settings["encoding"] is None:
        return nullcontext()
    encoding, points = Encoding(**run.settings["encoding"]), run.settings["sampling"]["points"]
    return load_encoder(encoding.mode).prepared(points, encoding, device, run.encoder())
