"""`pgitool train cls`."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from pgitool.devices import pick_device, torch_threads
from pgitool.errors import PgiError
from pgitool.nets.classifiers import CLASSIFIERS, DEFAULT_CLASSIFIER
from pgitool.report import Progress, log, silent
from pgitool.settings import check_choice
from pgitool.store.format import NONE
from pgitool.store.store import Store, open_store
from pgitool.tasks.augment import Augmentation
from pgitool.tasks.cls.model import build_classifier, classify, require_encoding, require_labels
from pgitool.tasks.cls.scores import accuracies, confusion_matrix
from pgitool.tasks.dataset import PgiDataset
from pgitool.tasks.runs import Run, resumable_run, start_run
from pgitool.tasks.splits import labelled_rows
from pgitool.tasks.trainer import Schedule, fit

LABEL_SMOOTHING = 0.2


def default_epochs(shapes: int) -> int:
    """Small sets need more passes, and large ones more steps: the work grows with the square root."""
    return min(max(round(4000 / shapes**0.5), 2), 200)


def train_cls(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    model: str | None = None,
    pgi: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Train a classifier into a new folder under `runs/`, or finish an interrupted run with these settings."""
    store, target = open_store(store), pick_device(device)
    rows = _training_rows(store)
    hashes = set(store.summary["hash"][rows].tolist())
    if resume:
        run = resumable_run("cls", store, {"model": model, "pgi": pgi, "epochs": epochs, "seed": seed})
        if run.trained_on != hashes or run.settings["classes"] != store.classes:
            raise PgiError(f"the training shapes changed after {run.folder} began; drop --resume")
        require_encoding(store, run)
        task = Classification(store, run.settings)
    else:
        settings = resolve_settings(store, model, pgi, epochs, seed)
        task = Classification(store, settings)
        run = start_run("cls", store, settings, hashes)
    log.info("%d shapes train and %d validate", len(task.train), len(task.val))
    with torch_threads(workers):
        fit(task, run, Schedule(**run.settings["schedule"]), target, progress)
    return run


def resolve_settings(
    store: Store,
    model: str | None = None,
    pgi: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Everything that decides a run's weights, apart from its shapes."""
    model, pgi = model or DEFAULT_CLASSIFIER, store.choose_encoding(pgi)
    check_choice("model", model, tuple(CLASSIFIERS))
    shapes = int(np.count_nonzero(store.summary["draw"][labelled_rows(store, "train")] == 0))
    schedule = Schedule(default_epochs(shapes) if epochs is None else epochs, seed or 0)
    return {
        "model": model,
        "network": CLASSIFIERS[model][1],
        "classes": store.classes,
        "sampling": asdict(store.sampling),
        "pgi": pgi,
        "encoding": asdict(store.encoding(pgi)),
        "epochs": schedule.epochs,
        "seed": schedule.seed,
        "batch": 64 if shapes >= 2000 else 32,
        "label_smoothing": LABEL_SMOOTHING,
        "augmentation": asdict(Augmentation()),
        "schedule": asdict(schedule),
    }


def _training_rows(store: Store) -> np.ndarray:
    require_labels(store)
    rows, labels = labelled_rows(store, "train"), store.summary["label"]
    present = set(labels[rows].tolist())
    if len(present) < 2:
        raise PgiError(
            f"{store.path} has training shapes of {len(present)} classes, and a classifier needs two; "
            "add files as <class>/train/<file> and run `pgitool sample` again"
        )
    if absent := set(labels[store.good].tolist()) - present - {NONE}:
        log.warning("No training shapes of: %s", ", ".join(store.classes[label] for label in sorted(absent)))
    return rows


class Classification:
    """The trainer's `Task`."""

    def __init__(self, store: Store, settings: dict[str, Any]) -> None:
        augmentation = Augmentation(**settings["augmentation"])
        self.train = PgiDataset(store, labelled_rows(store, "train"), settings["pgi"], augmentation)
        self.val = PgiDataset(store, labelled_rows(store, "val"), settings["pgi"])
        self.settings, self.steps = settings, -(-len(self.train) // settings["batch"])
        torch.manual_seed(settings["seed"])
        self.model = build_classifier(settings)

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        return self.train.batches(self.settings["batch"], rng)

    def loss(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        images, labels = batch
        smoothing = self.settings["label_smoothing"]
        return torch.nn.functional.cross_entropy(self.model(images), labels, label_smoothing=smoothing)

    def validate(self) -> dict[str, float]:
        if not len(self.val):
            return {}
        confusion = confusion_matrix(
            self.val.labels.numpy(), classify(self.model, self.val), len(self.val.classes)
        )
        return {f"val_{name}": value for name, value in accuracies(confusion).items()}

    def matrices(self) -> list[torch.nn.Parameter]:
        return [weight for weight in self.model.parameters() if weight.ndim == 4 and weight.shape[1] >= 16]
