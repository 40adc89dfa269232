"""The names that clouds are matched by, and where upsampled ones are written."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pgitool.errors import PgiError
from pgitool.io.write import WRITERS, check_writable
from pgitool.pipeline.sources.folders import discover

MESH = "-mesh"  # ends the name of the surface that `--mesh` writes beside a cloud


@dataclass(frozen=True)
class Job:
    file: Path
    item: int
    output: Path
    mesh: Path | None


def named_shapes(place: Path) -> list[tuple[str, Path, int]]:
    """Each shape's name, file and item. The name has no extension, and is numbered if its file holds many."""
    listing = discover(place)
    if not listing.entries:
        raise PgiError(f"{place} holds no shape files; check the path")
    packed = {entry.name for entry in listing.entries if entry.item}
    return [
        (str(PurePosixPath(name).with_suffix("")) + f"-{item}" * (name in packed), listing.root / name, item)
        for name, item, *_ in listing.entries
    ]


def plan_outputs(source: Path, output: Path, mesh: bool, overwrite: bool) -> list[Job]:
    """Where each shape goes. Anything that would lose data is refused before the first is written."""
    shapes = named_shapes(source)
    if source.is_dir() and output.resolve().is_relative_to(source.resolve()):
        raise PgiError(
            f"{output} is within {source}, where results would mix with inputs; name another folder"
        )
    if source.is_dir() or len(shapes) > 1 or output.is_dir() or not output.suffix:
        if output.is_file() or (not output.exists() and output.suffix.lower() in WRITERS):
            raise PgiError(f"{source} needs a folder for its results, but {output} names a file")
        outputs = [
            output / (name + (file.suffix if file.suffix.lower() in WRITERS else ".ply"))
            for name, file, _ in shapes
        ]
    else:
        check_writable(output)
        outputs = [output]
    jobs = [
        Job(file, item, path, path.with_name(f"{path.stem}{MESH}.ply") if mesh else None)
        for (_, file, item), path in zip(shapes, outputs, strict=True)
    ]
    inputs = {_identity(job.file) for job in jobs if job.file.exists()}
    for path, uses in Counter(path for job in jobs for path in (job.output, job.mesh) if path).items():
        if uses > 1:
            raise PgiError(f"{uses} inputs would be written to {path}; rename all but one")
        if path.exists() and _identity(path) in inputs:
            raise PgiError(f"{path} is an input, which is never replaced; name another output")
        if path.exists() and not overwrite:
            raise PgiError(f"{path} exists; add --overwrite, or name another output")
    return jobs


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
