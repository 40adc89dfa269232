"""What training, scoring and prediction share: a run's network and its inputs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from pgitool.data.augment import Augmentation
from pgitool.data.dataset import Shapes
from pgitool.data.inputs import Batch, Images, Inputs, Points, Vectors
from pgitool.data.stream import hold_or_stream
from pgitool.errors import PgiError
from pgitool.models.cls.classifiers import CLASSIFIERS
from pgitool.models.paranet import Joint, Unfolder
from pgitool.report import Advance
from pgitool.settings import Encoding, check_choice
from pgitool.store.format import NONE
from pgitool.store.store import Store
from pgitool.training.runs import Run


def build_classifier(settings: dict[str, Any]) -> torch.nn.Module:
    check_choice("model", settings["model"], tuple(CLASSIFIERS))
    network, classes, arguments = (
        CLASSIFIERS[settings["model"]].network,
        settings["classes"],
        settings["network"],
    )
    if not settings["joint"]:
        return network(len(classes), **arguments)
    classifier = network(len(classes), **arguments["classifier"])
    return Joint(Unfolder(**arguments["unfolder"]), classifier, arguments["resolution"])


def load_classifier(run: Run, device: torch.device) -> torch.nn.Module:
    model = build_classifier(run.settings)
    run.load_weights(model)
    return model.to(device).eval()


def make_dataset(store: Store, rows: np.ndarray, settings: dict[str, Any], training: bool = False) -> Shapes:
    augment = Augmentation(**settings["augmentation"]) if training else None
    inputs: Inputs
    if settings["encoding"] is None:
        inputs = Points(store, augment, settings["points"] if training else None)
    elif Encoding(**settings["encoding"]).width:
        inputs = Vectors(store, settings["pgi"])
    elif augment and (pixels := CLASSIFIERS[settings["model"]].pixels):
        inputs = Images(store, settings["pgi"], lambda images: augment(pixels(images)))
    else:
        inputs = Images(store, settings["pgi"], augment)
    return hold_or_stream(inputs, rows, training)


@torch.no_grad()
def logits_of(
    model: torch.nn.Module, batches: Iterable[Batch], advance: Advance = lambda done: None
) -> torch.Tensor:
    """The outputs of `model`, in evaluation mode, for batches of its inputs."""
    device, logits = next(model.parameters()).device, []
    for inputs in batches:
        logits.append(model(*(part.to(device) for part in inputs)).cpu())
        advance(len(logits[-1]))
    return torch.cat(logits)


def classify(model: torch.nn.Module, dataset: Shapes, advance: Advance = lambda done: None) -> np.ndarray:
    if not len(dataset):  # a rank's share of very few shapes
        return np.zeros(0, np.int64)
    size = 32 if next(model.parameters()).is_cpu else 512
    return logits_of(model, (batch[:-1] for batch in dataset.batches(size)), advance).argmax(dim=1).numpy()


def require_labels(store: Store) -> None:
    if not (store.good & (store.summary["label"] != NONE)).any():
        raise PgiError(
            f"{store.path} has no labels; put the files in a folder for each class, or list them with "
            "--labels FILE.csv, and run `pgitool sample` again"
        )
