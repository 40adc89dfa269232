"""`pgitool predict cls`."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from pgitool.devices import pick_device
from pgitool.encoders import Encode, load_encoder
from pgitool.errors import PgiError, ShapeError
from pgitool.io.folders import discover
from pgitool.pipeline.jobs import worker_count
from pgitool.pipeline.query import upright_cloud
from pgitool.report import Progress, silent
from pgitool.settings import Encoding, Sampling
from pgitool.tasks.cls.model import load_classifier, logits_of
from pgitool.tasks.dataset import Batch
from pgitool.tasks.runs import Run, finished_run

FILES_AT_ONCE = 32


@dataclass(frozen=True)
class Prediction:
    file: str
    item: int  # which shape of a packed file
    label: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)  # likeliest first
    error: str | None = None  # why there is no label


def predict_cls(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    run: Run | str | os.PathLike[str] | None = None,
    *,
    up: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Prediction]:
    """Label files, or all shapes in folders, sampled and encoded as the run's own were. No store is needed.

    A file that cannot be read stops nothing: its prediction has an `error`.
    """
    found = finished_run("cls", None, run.folder if isinstance(run, Run) else run)
    if found is None:
        raise PgiError("runs/ has no finished classifier; run `pgitool train cls`, or name a run with --run")
    settings, model = found.settings, load_classifier(found, pick_device(device))
    sampling, encoding = (
        Sampling(**settings["sampling"]),
        settings["encoding"] and Encoding(**settings["encoding"]),
    )
    shapes = list(_shapes([files] if isinstance(files, str | os.PathLike) else files))
    predictions: list[Prediction] = []
    with (
        load_encoder(encoding.mode).prepared(sampling.points, encoding, device, found.encoder())
        if encoding
        else nullcontext() as encode,
        ThreadPoolExecutor(worker_count(workers)) as pool,
        progress("Classifying", len(shapes), "shapes") as advance,
    ):

        def prepare(shape: tuple[Path, int]) -> Batch | ShapeError:
            if shape[0].is_dir():
                return ShapeError(f"{shape[0]}: no shapes in this folder; name meshes or clouds")
            try:
                return _inputs(upright_cloud(*shape, sampling, up or settings["up"]), sampling.points, encode)
            except ShapeError as error:
                return error

        pending = iter(shapes)
        while some := list(islice(pending, FILES_AT_ONCE)):
            results = list(pool.map(prepare, some))
            good = [result for result in results if not isinstance(result, ShapeError)]
            batch = tuple(map(torch.stack, zip(*good, strict=True)))
            chances = iter(logits_of(model, [batch]).softmax(dim=1).tolist() if good else [])
            for (path, item), result in zip(some, results, strict=True):
                if isinstance(result, ShapeError):
                    predictions.append(Prediction(str(path), item, error=str(result)))
                    continue
                ranked = sorted(
                    zip(settings["classes"], next(chances), strict=True), key=lambda pair: -pair[1]
                )
                predictions.append(Prediction(str(path), item, ranked[0][0], dict(ranked)))
            advance(len(some))
    return predictions


def _shapes(files: Iterable[str | os.PathLike[str]]) -> Iterator[tuple[Path, int]]:
    for path in map(Path, files):
        listing = discover(path) if path.exists() else None
        if listing is not None and listing.entries:
            yield from ((listing.root / entry.name, entry.item) for entry in listing.entries)
        else:
            yield path, 0  # reading it will say what is wrong


def _inputs(cloud: np.ndarray, points: int, encode: Encode | None) -> Batch:
    """One shape, as the item of a dataset would have it."""
    if encode is None:
        return torch.from_numpy(np.resize(cloud, (points, 6))).T[..., None], torch.tensor(len(cloud))
    encoded = encode([cloud])[0][0]
    if encoded.ndim == 1:
        return (torch.from_numpy(encoded),)
    return (torch.from_numpy(cloud[encoded, :3]).permute(2, 0, 1),)
