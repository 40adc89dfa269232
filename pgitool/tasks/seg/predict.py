"""`pgitool predict seg`."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from pgitool.devices import pick_device, torch_threads
from pgitool.encoders import Encode
from pgitool.errors import PgiError, ShapeError
from pgitool.files import Files, as_paths
from pgitool.geometry.neighbours import nearest
from pgitool.geometry.shapes import Labels, Mesh, Shape
from pgitool.io.parts import element_count
from pgitool.io.write_parts import label_file, write_coloured, write_label_file
from pgitool.pipeline.query import Query, read_query
from pgitool.report import Progress, silent
from pgitool.settings import Sampling
from pgitool.tasks.prediction import Named, encoder_of, shapes_in
from pgitool.tasks.seg.data import Parts
from pgitool.tasks.seg.scores import load_segmenter
from pgitool.training.testing import RunLike, require_run

NEIGHBOURS = 3  # sampled points that vote on a face or point of the original
BLOCK = 1 << 18  # of those, labelled at once


@dataclass(frozen=True)
class Segmented:
    file: str
    category: str | None = None
    parts: dict[str, int] = field(default_factory=dict)  # how many faces or points each has
    coloured: str | None = None  # the files written
    labels: str | None = None
    error: str | None = None


def predict_seg(
    files: Files,
    run: RunLike = None,
    *,
    output: str | os.PathLike[str] = "parts",
    category: str | None = None,
    up: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Segmented]:
    """Label every face or point of each file, and write a coloured PLY and a label file into `output`.

    Without `category`, a file's is that of the nearest folder named for one. A bad file stops nothing.
    """
    found = require_run("seg", None, run)
    parts: Parts = found.settings["parts"]
    if category is not None and not _known(parts, [category]):
        raise PgiError(f"{found.folder} knows no category {category!r}; choose from {', '.join(parts)}")
    model, sampling = load_segmenter(found, pick_device(device)), Sampling(**found.settings["sampling"])
    paths = as_paths(files)
    _refuse_output_among_inputs(Path(output), paths)
    shapes = list(dict.fromkeys(shapes_in(paths)))
    stems = [Path(output, shape.name).with_suffix("") for shape in shapes]
    stems = [
        stem.with_name(f"{stem.name}-{s.item}") if s.item else stem
        for stem, s in zip(stems, shapes, strict=True)
    ]
    uses, results = Counter(str(stem).lower() for stem in stems), []

    def segment(shape: Named, stem: Path, encode: Encode | None) -> Segmented:
        query = read_query(shape.path, shape.item, sampling, up or found.settings["up"])
        kind = _known(parts, [category]) or _category(shape, parts)
        coloured, listed = (
            stem.with_name(f"{stem.name}_parts.ply"),
            label_file(stem.parent, stem.name, parts[kind]),
        )
        if uses[str(stem).lower()] > 1:
            raise ShapeError(
                f"{shape.path}: another file would also be written to {coloured}; label them apart"
            )
        if not overwrite and (taken := next((path for path in (coloured, listed) if path.exists()), None)):
            raise ShapeError(f"{shape.path}: {taken} exists; add --overwrite, or choose another --output")
        chances = _chances(model, query, encode, list(parts).index(kind))[:, : len(parts[kind])]
        labels = Labels(_transfer(query, chances), parts[kind])
        write_coloured(coloured, query.shape, labels)
        write_label_file(listed, labels)
        sizes = np.bincount(labels.values + 1, minlength=len(labels.names) + 1)[1:].tolist()
        return Segmented(
            str(shape.path), kind, dict(zip(labels.names, sizes, strict=True)), str(coloured), str(listed)
        )

    with (
        torch_threads(workers),
        encoder_of(found, device) as encode,
        progress("Segmenting", len(shapes), "shapes") as advance,
    ):
        for shape, stem in zip(shapes, stems, strict=True):
            try:
                results.append(segment(shape, stem, encode))
            except ShapeError as error:
                results.append(Segmented(str(shape.path), error=str(error)))
            advance(1)
    return results


def _known(parts: Parts, names: Iterable[str | None]) -> str | None:
    """The first of `names` that is a category, in any case."""
    spellings = {category.lower(): category for category in parts} | {
        category: category for category in parts
    }
    return next(
        filter(None, (spellings.get(name) or spellings.get(name.lower()) for name in names if name)), None
    )


def _category(shape: Named, parts: Parts) -> str:
    folders = (folder.name for folder in shape.path.absolute().parents)
    found = next(iter(parts)) if len(parts) == 1 else _known(parts, [shape.label, *folders])
    if found is None:
        raise ShapeError(
            f"{shape.path}: no folder above it names its category; give --category, one of {', '.join(parts)}"
        )
    return found


def _refuse_output_among_inputs(output: Path, files: list[Path]) -> None:
    """There, results would replace true labels, and `sample` would take coloured copies for new shapes."""
    real = output.resolve()
    for path in files:
        if real.is_relative_to(path.resolve()) if path.is_dir() else real == path.absolute().parent.resolve():
            raise PgiError(
                f"{output} would mix results with {path}; choose an --output apart from the inputs"
            )


@torch.no_grad()
def _chances(model: torch.nn.Module, query: Query, encode: Encode | None, category: int) -> np.ndarray:
    index = np.zeros((1, 1), np.int64) if encode is None else encode([query.upright])[0][0]
    inputs = (query.upright.T[..., None], len(query.upright), index, category)
    device = next(model.parameters()).device
    return (
        model(*(torch.as_tensor(part, device=device)[None] for part in inputs))[0]
        .softmax(dim=1)
        .cpu()
        .numpy()
    )


def _transfer(query: Query, chances: np.ndarray) -> np.ndarray:
    """A part for each face or point that the file lists; -1 for those that are no part of the shape."""
    places, rows = _places(query.shape)
    values = np.full(element_count(query.shape), -1)
    for start in range(0, len(places), BLOCK):
        distance, near = nearest(query.points, places[start : start + BLOCK], min(NEIGHBOURS, len(chances)))
        weight = np.square((distance[:, :1] + 1e-300) / (distance + 1e-300)).astype(np.float32)
        values[rows[start : start + BLOCK]] = np.einsum("pk,pkc->pc", weight, chances[near]).argmax(axis=1)
    return values


def _places(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The centre of each face, or each point, and which of the file's it is."""
    places = (
        sum(shape.vertices[corner] for corner in shape.faces.T) / 3
        if isinstance(shape, Mesh)
        else shape.points
    )
    places = np.asarray(places)
    if shape.listed is None:
        return places, np.arange(len(places))
    rows, group, sizes = np.unique(shape.listed.rows, return_inverse=True, return_counts=True)
    return np.stack([np.bincount(group, axis) for axis in places.T], axis=1) / sizes[:, None], rows
