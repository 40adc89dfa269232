"""`pgitool train cls`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from pgitool.devices import pick_device, torch_threads
from pgitool.errors import PgiError
from pgitool.nets.paranet import Joint
from pgitool.report import Progress, log, silent
from pgitool.store.format import NONE
from pgitool.store.store import Store, open_store
from pgitool.tasks.cls.model import build_classifier, classify, make_dataset, require_labels
from pgitool.tasks.cls.scores import accuracies, confusion_matrix
from pgitool.tasks.cls.settings import resolve_settings
from pgitool.tasks.dataset import Batch, StoreLike
from pgitool.tasks.runs import Run, resumable_run, start_run
from pgitool.tasks.splits import among, labelled_rows
from pgitool.tasks.stepper import Schedule, hidden_matrices
from pgitool.tasks.testing import require_encoding
from pgitool.tasks.trainer import fit
from pgitool.weights.files import Weights

UNFOLDER_PACE = 0.05  # of the classifier's learning rate: it is only tuned


def train_cls(
    store: StoreLike = None,
    *,
    model: str | None = None,
    pgi: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    joint: bool = False,
    resume: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Train a classifier into a new folder under `runs/`, or finish an interrupted run just like it."""
    store, target = open_store(store), pick_device(device)
    rows = _training_rows(store)
    if resume:
        given = {"model": model, "pgi": pgi, "epochs": epochs, "seed": seed, "joint": joint or None}
        run = resumable_run("cls", store, given, rows=rows)
        if run.settings["classes"] != store.classes:
            raise PgiError(f"the store's classes changed after {run.folder} began; drop --resume")
        require_encoding(store, run)
        task = Classification(store, run.settings, run.encoder())
    else:
        settings, encoder = resolve_settings(store, model, pgi, epochs, seed, joint)
        task = Classification(store, settings, encoder)
        run = start_run("cls", store, settings, store.summary["hash"][rows].tolist(), rows)
        run.keep_encoder(encoder)
    log.info("%d shapes train and %d validate", len(task.train), len(task.val))
    with torch_threads(workers):
        fit(task, run, Schedule(**run.settings["schedule"]), target, progress)
    return run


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

    def __init__(self, store: Store, settings: dict[str, Any], encoder: Weights | None) -> None:
        val = labelled_rows(store, "val")
        val = val[~among(store.summary["hash"][val], encoder.trained_on if encoder else set())]
        self.train = make_dataset(store, labelled_rows(store, "train"), settings, training=True)
        self.val = make_dataset(store, val, settings)
        self.settings, self.steps = settings, -(-len(self.train) // settings["batch"])
        torch.manual_seed(settings["seed"])
        self.model = build_classifier(settings)
        if isinstance(self.model, Joint) and encoder is not None:
            encoder.load_into(self.model.unfolder, "unfolder")
            for weight in self.model.unfolder.parameters():
                weight.pace = UNFOLDER_PACE  # type: ignore[attr-defined]

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.train.batches(self.settings["batch"], rng)

    def loss(self, batch: Batch) -> torch.Tensor:
        *inputs, labels = batch
        model, smoothing = self.model, self.settings["label_smoothing"]
        logits, extra = model.logits_and_loss(*inputs) if isinstance(model, Joint) else (model(*inputs), 0)
        return torch.nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing) + extra

    def validate(self) -> dict[str, float]:
        metrics = {"tau": self.model.tau.item()} if isinstance(self.model, Joint) else {}
        if len(self.val):
            predicted = classify(self.model, self.val)
            scores = accuracies(confusion_matrix(self.val.labels.numpy(), predicted, len(self.val.classes)))
            metrics |= {f"val_{name}": value for name, value in scores.items()}
        return metrics

    def matrices(self) -> list[torch.nn.Parameter]:
        classifier = self.model.classifier if isinstance(self.model, Joint) else self.model
        return hidden_matrices(classifier) if self.settings["muon"] else []
