"""`pgitool train cls`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import pgitool.models.cls.built_in  # noqa: F401
from pgitool.data import ranks
from pgitool.data.dataset import Shapes, StoreLike
from pgitool.data.inputs import Batch, Images, Inputs, Points, Vectors
from pgitool.data.splits import labelled_rows
from pgitool.data.stream import hold_or_stream
from pgitool.models.interface import loss_of
from pgitool.models.paranet import Joint, Unfolder
from pgitool.models.registry import Model, ModelLike
from pgitool.report import Advance, Progress, log, silent
from pgitool.store.store import Store
from pgitool.tasks.cls.scores import accuracies, confusion_matrix
from pgitool.tasks.cls.settings import ClsOptions, ClsSettings, resolve
from pgitool.training import leaks
from pgitool.training.runs import Run
from pgitool.training.task import Task, own_network, try_out
from pgitool.training.trainer import train
from pgitool.weights.files import Weights


def train_cls(
    store: StoreLike = None,
    *,
    model: ModelLike = None,
    pgi: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    batch: int | None = None,
    val: float | None = None,
    joint: bool = False,
    resume: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Train a classifier into a new folder under `runs/`, or finish an interrupted run just like it.

    `model` is a name, `FILE.py:FACTORY`, or a function from the number of classes to a torch module.
    """
    return train(Classification, ClsOptions(**locals()))


class Classification(Task[ClsSettings]):
    name, settings_type, default_model = "cls", ClsSettings, "moment-net"
    resolve = staticmethod(resolve)

    @classmethod
    def usual_model(cls, store: Store, options: ClsOptions) -> str:
        return "vector-head" if options.pgi in store.embeddings else cls.default_model

    @classmethod
    def build(cls, settings: ClsSettings, model: Model) -> nn.Module:
        classes, given = len(settings.classes), settings.network
        if model.code is None:
            network = model.build(classes, **given["classifier"] if settings.joint else given)
        else:
            network = own_network(model, classes)
            side = settings.encoding.resolution if settings.encoding else given.get("resolution", 0)
            try_out(network, torch.rand(2, 3, side, side), (2, classes))
        return (
            Joint(Unfolder(**given["unfolder"]), network, given["resolution"]) if settings.joint else network
        )

    def prepare(self, model: Model, start: Weights | None, options: ClsOptions) -> None:
        store, settings = self.store, self.settings
        self.rows, val = (labelled_rows(store, split, settings.val) for split in ("train", "val"))
        if start is not None:
            val = val[~leaks.seen(start, store, val)]
            if settings.joint:
                start.load_into(self.network.unfolder, "unfolder")
        augment = settings.augmentation
        pixels = None if settings.joint else model.pixels
        inputs = inputs_of(store, settings, (lambda images: augment(pixels(images))) if pixels else augment)
        self.shapes, self.validates = hold_or_stream(inputs, self.rows, training=True), len(val)
        self.val = hold_or_stream(inputs_of(store, settings), val[ranks.current().share(len(val))])
        log.info("%d shapes train and %d validate", len(self.shapes), len(val))

    def loss(self, batch: Batch) -> Tensor:
        criterion = partial(cross_entropy, label_smoothing=self.settings.label_smoothing)
        return loss_of(self.network, batch[:-1], batch[-1], criterion)

    def validate(self) -> dict[str, float]:
        if not self.validates:
            return {}
        predicted = classify(self.network, self.val)
        confusion = confusion_matrix(self.val.labels.numpy(), predicted, len(self.val.classes))
        scores = accuracies(np.sum(ranks.gather(confusion), axis=0))
        return {f"val_{name}": value for name, value in scores.items()}


def inputs_of(
    store: Store, settings: ClsSettings, augment: Callable[[Tensor], Tensor] | None = None
) -> Inputs:
    """What the run's network reads; with `augment`, for training."""
    if settings.encoding is None or settings.pgi is None:
        return Points(store, augment, settings.points if augment else None)
    return Vectors(store, settings.pgi) if settings.encoding.width else Images(store, settings.pgi, augment)


@torch.no_grad()
def classify(network: nn.Module, dataset: Shapes, advance: Advance = lambda done: None) -> np.ndarray:
    device, found = next(network.parameters()).device, [np.zeros(0, np.int64)]
    for *inputs, labels in dataset.batches(32 if device.type == "cpu" else 512):
        found.append(network(*(part.to(device) for part in inputs)).argmax(dim=1).cpu().numpy())
        advance(len(labels))
    return np.concatenate(found)
