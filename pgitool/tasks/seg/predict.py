"""`pgitool predict seg`."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pgitool.devices import torch_threads
from pgitool.errors import PgiError, ShapeError
from pgitool.files import Files, as_paths
from pgitool.geometry.shapes import Labels
from pgitool.io.write_parts import label_file, write_coloured, write_label_file
from pgitool.models.registry import ModelLike
from pgitool.report import Progress, silent
from pgitool.tasks.prediction import Named, shapes_in
from pgitool.tasks.seg.segmenter import Segmenter
from pgitool.training.trained import RunLike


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
    model: ModelLike = None,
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
    segmenter = Segmenter(run, model, device)
    parts, given = segmenter.parts, None if category is None else segmenter.require_category(category)
    paths = as_paths(files)
    _refuse_output_among_inputs(Path(output), paths)
    shapes = list(dict.fromkeys(shapes_in(paths)))
    stems = [Path(output, shape.name).with_suffix("") for shape in shapes]
    stems = [
        stem.with_name(f"{stem.name}-{s.item}") if s.item else stem
        for stem, s in zip(stems, shapes, strict=True)
    ]
    uses, results = Counter(str(stem).lower() for stem in stems), []

    def segment(shape: Named, stem: Path) -> Segmented:
        query, kind = segmenter.query(shape, up), given or _category(shape, segmenter)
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
        labels = Labels(segmenter.label(query, kind).labels, parts[kind])
        write_coloured(coloured, query.shape, labels)
        write_label_file(listed, labels)
        sizes = np.bincount(labels.values + 1, minlength=len(labels.names) + 1)[1:].tolist()
        return Segmented(
            str(shape.path), kind, dict(zip(labels.names, sizes, strict=True)), str(coloured), str(listed)
        )

    with (
        torch_threads(workers),
        progress("Segmenting", len(shapes), "shapes") as advance,
    ):
        for shape, stem in zip(shapes, stems, strict=True):
            try:
                results.append(segment(shape, stem))
            except ShapeError as error:
                results.append(Segmented(str(shape.path), error=str(error)))
            advance(1)
    return results


def _category(shape: Named, segmenter: Segmenter) -> str:
    found = segmenter.category(
        [shape.label, *(folder.name for folder in shape.path.absolute().parents), None]
    )
    if found is None:
        fix = f"give --category, one of {', '.join(segmenter.parts)}"
        raise ShapeError("no folder above it names its category", fix, shape.path)
    return found


def _refuse_output_among_inputs(output: Path, files: list[Path]) -> None:
    """There, results would replace true labels, and `sample` would take coloured copies for new shapes."""
    real = output.resolve()
    for path in files:
        if real.is_relative_to(path.resolve()) if path.is_dir() else real == path.absolute().parent.resolve():
            raise PgiError(
                f"{output} would mix results with {path}; choose an --output apart from the inputs"
            )
