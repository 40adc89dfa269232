"""`pgitool train cls`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from pgitool.data import ranks
from pgitool.data.dataset import StoreLike
from pgitool.data.inputs import Batch
from pgitool.data.splits import among, labelled_rows
from pgitool.devices import torch_threads
from pgitool.errors import PgiError
from pgitool.models.cls.moment_net import MomentNet
from pgitool.models.paranet import Joint
from pgitool.report import Progress, log, silent
from pgitool.store.format import NONE
from pgitool.store.store import Store, open_store
from pgitool.tasks.cls.model import build_classifier, classify, make_dataset, require_labels
from pgitool.tasks.cls.scores import accuracies, confusion_matrix
from pgitool.tasks.cls.settings import resolve_settings
from pgitool.training.ranks import together
from pgitool.training.runs import Run
from pgitool.training.stepper import hidden_matrices
from pgitool.training.trainer import fit, prepare
from pgitool.weights.files import Weights

UNFOLDER_PACE = 0.05  # of the classifier's learning rate: it is only tuned


def train_cls(
    store: StoreLike = None,
    *,
    model: str | None = None,
    pgi: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    batch: int | None = None,
    joint: bool = False,
    resume: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Train a classifier into a new folder under `runs/`, or finish an interrupted run just like it."""
    with together(device) as target, torch_threads(workers):
        store = open_store(store)
        given = {
            "model": model,
            "pgi": pgi,
            "epochs": epochs,
            "seed": seed,
            "batch": batch,
            "joint": joint or None,
        }
        resolve = partial(resolve_settings, store, model, pgi, epochs, seed, joint, batch)
        task, run, schedule = prepare(
            "cls",
            store,
            _training_rows(store),
            given if resume else None,
            resolve,
            partial(Classification, store),
        )
        fit(task, run, schedule, target, progress)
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
        self.val, self.validates = (
            make_dataset(store, val[ranks.current().share(len(val))], settings),
            len(val),
        )
        log.info("%d shapes train and %d validate", len(self.train), len(val))
        self.settings, self.steps = settings, self.train.steps(settings["batch"], ranks.current())
        torch.manual_seed(settings["seed"])
        self.model = build_classifier(settings)
        if isinstance(self.model, Joint) and encoder is not None:
            encoder.load_into(self.model.unfolder, "unfolder")
            for weight in self.model.unfolder.parameters():
                weight.pace = UNFOLDER_PACE  # type: ignore[attr-defined]

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.train.batches(self.settings["batch"], rng, ranks.current())

    def loss(self, batch: Batch) -> torch.Tensor:
        *inputs, labels = batch
        model, loss = self.model, torch.zeros((), device=labels.device)
        if isinstance(model, Joint):
            images, loss = model.images_and_loss(*inputs)
            model, inputs = model.classifier, [images]
        steps = self.settings["epochs"] * self.steps
        guesses = model.guesses(inputs[0], steps) if isinstance(model, MomentNet) else [(1.0, model(*inputs))]
        for weight, logits in guesses:
            rows = logits.movedim(1, -1).flatten(0, -2)  # one for each shape, or for each of its pixels
            truth = labels[:, None].expand(-1, len(rows) // len(labels)).flatten()
            loss = loss + weight * cross_entropy(
                rows, truth, label_smoothing=self.settings["label_smoothing"]
            )
        return loss

    def validate(self) -> dict[str, float]:
        metrics = {"tau": self.model.tau.item()} if isinstance(self.model, Joint) else {}
        if self.validates:
            predicted = classify(self.model, self.val)
            confusion = confusion_matrix(self.val.labels.numpy(), predicted, len(self.val.classes))
            scores = accuracies(np.sum(ranks.gather(confusion), axis=0))
            metrics |= {f"val_{name}": value for name, value in scores.items()}
        return metrics

    def matrices(self) -> list[torch.nn.Parameter]:
        classifier = self.model.classifier if isinstance(self.model, Joint) else self.model
        return hidden_matrices(classifier) if self.settings["muon"] else []
