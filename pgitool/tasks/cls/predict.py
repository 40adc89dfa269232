"""`pgitool predict cls`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch

from pgitool.data.dataset import Batch
from pgitool.devices import pick_device
from pgitool.encoders import Encode
from pgitool.errors import ShapeError
from pgitool.files import Files
from pgitool.pipeline.jobs import worker_count
from pgitool.pipeline.query import read_query
from pgitool.report import Progress, silent
from pgitool.settings import Sampling
from pgitool.tasks.cls.model import load_classifier, logits_of
from pgitool.tasks.prediction import Named, encoder_of, shapes_in
from pgitool.training.testing import RunLike, require_run

FILES_AT_ONCE = 32


@dataclass(frozen=True)
class Prediction:
    file: str
    item: int  # which shape of a packed file
    label: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)  # likeliest first
    error: str | None = None  # why there is no label


def predict_cls(
    files: Files,
    run: RunLike = None,
    *,
    up: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Prediction]:
    """Label files, or all shapes in folders, sampled and encoded as the run's own were. No store is needed.

    A file that cannot be read stops nothing: its prediction has an `error`.
    """
    found = require_run("cls", None, run)
    settings, model = found.settings, load_classifier(found, pick_device(device))
    sampling, shapes = Sampling(**settings["sampling"]), list(shapes_in(files))
    predictions: list[Prediction] = []
    with (
        encoder_of(found, device) as encode,
        ThreadPoolExecutor(worker_count(workers)) as pool,
        progress("Classifying", len(shapes), "shapes") as advance,
    ):

        def prepare(shape: Named) -> Batch | ShapeError:
            try:
                query = read_query(shape.path, shape.item, sampling, up or settings["up"])
            except ShapeError as error:
                return error
            return _inputs(query.upright, sampling.points, encode)

        pending = iter(shapes)
        while some := list(islice(pending, FILES_AT_ONCE)):
            results = list(pool.map(prepare, some))
            good = [result for result in results if not isinstance(result, ShapeError)]
            batch = tuple(map(torch.stack, zip(*good, strict=True)))
            chances = iter(logits_of(model, [batch]).softmax(dim=1).tolist() if good else [])
            for (path, item, *_), result in zip(some, results, strict=True):
                if isinstance(result, ShapeError):
                    predictions.append(Prediction(str(path), item, error=str(result)))
                    continue
                ranked = sorted(
                    zip(settings["classes"], next(chances), strict=True), key=lambda pair: -pair[1]
                )
                predictions.append(Prediction(str(path), item, ranked[0][0], dict(ranked)))
            advance(len(some))
    return predictions


def _inputs(cloud: np.ndarray, points: int, encode: Encode | None) -> Batch:
    """One shape, as the item of a dataset would have it."""
    if encode is None:
        return torch.from_numpy(np.resize(cloud, (points, 6))).T[..., None], torch.tensor(len(cloud))
    encoded = encode([cloud])[0][0]
    if encoded.ndim == 1:
        return (torch.from_numpy(encoded),)
    return (torch.from_numpy(cloud[encoded, :3]).permute(2, 0, 1),)
