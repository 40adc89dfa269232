"""A trained classifier, on shapes in memory and in files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from pgitool.devices import torch_threads
from pgitool.errors import ShapeError
from pgitool.files import Files
from pgitool.geometry.validate import ShapeLike
from pgitool.models.registry import ModelLike
from pgitool.report import Progress, silent
from pgitool.tasks.cls.settings import ClsSettings
from pgitool.tasks.cls.train import Classification
from pgitool.tasks.prediction import Named, Predictor, shapes_in
from pgitool.threads import prefetch, worker_count
from pgitool.training.trained import RunLike, one_or_many

AT_ONCE = 32  # shapes


@dataclass(frozen=True)
class Prediction:
    file: str = ""  # empty for a shape in memory
    item: int = 0  # which shape of a packed file
    label: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)  # likeliest first
    error: str | None = None  # why there is no label


class Classifier(Predictor[ClsSettings]):
    task = Classification

    @property
    def classes(self) -> list[str]:
        """The names of the network's outputs."""
        return self.settings.classes

    def predict(self, shapes: ShapeLike | Sequence[ShapeLike], up: str | None = None) -> Any:
        """The `Prediction` for points, a mesh or a file, in any coordinates; for a list of them, a list."""
        return one_or_many(shapes, lambda some: self.label([self.inputs(one, up) for one in some]))

    def inputs(self, shape: ShapeLike, up: str | None) -> tuple[Any, ...]:
        """One shape, as the item of a dataset would have it."""
        cloud = self.query(shape, up).upright
        if self.encoder is None:
            return np.resize(cloud, (self.settings.sampling.points, 6)).T[..., None], len(cloud)
        encoded = self.encoder([cloud])[0][0]
        return (encoded if encoded.ndim == 1 else cloud[:, :3].T.take(encoded, axis=1),)

    def label(self, inputs: Sequence[tuple[Any, ...]]) -> list[Prediction]:
        found = []
        for start in range(0, len(inputs), AT_ONCE):
            batch = map(np.stack, zip(*inputs[start : start + AT_ONCE], strict=True))
            for chances in self.logits(batch).softmax(dim=1).tolist():
                ranked = sorted(zip(self.classes, chances, strict=True), key=lambda pair: -pair[1])
                found.append(Prediction(label=ranked[0][0], probabilities=dict(ranked)))
        return found


def predict_cls(
    files: Files,
    run: RunLike = None,
    *,
    model: ModelLike = None,
    up: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Prediction]:
    """Label files, or all shapes in folders, sampled and encoded as the run's own were. No store is needed.

    A file that cannot be read stops nothing: its prediction has an `error`.
    """
    classifier, shapes = Classifier(run, model, device), list(shapes_in(files))

    def read(shape: Named) -> tuple[Any, ...] | ShapeError:
        try:
            return classifier.inputs(shape, up)
        except ShapeError as error:
            return error

    predictions: list[Prediction] = []
    with torch_threads(1), progress("Classifying", len(shapes), "shapes") as advance:
        pending = zip(shapes, prefetch(read, shapes, worker_count(workers), ahead=AT_ONCE), strict=True)
        while some := list(islice(pending, AT_ONCE)):
            labelled = iter(classifier.label([got for _, got in some if not isinstance(got, ShapeError)]))
            for shape, got in some:
                found = Prediction(error=str(got)) if isinstance(got, ShapeError) else next(labelled)
                predictions.append(replace(found, file=str(shape.path), item=shape.item))
            advance(len(some))
    return predictions
