"""What training and scoring share: a run's network, and the checks that a store suits it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pgitool.errors import PgiError
from pgitool.nets.classifiers import CLASSIFIERS
from pgitool.report import Advance
from pgitool.settings import Encoding, check_choice
from pgitool.store.format import NONE
from pgitool.store.store import Store
from pgitool.tasks.dataset import PgiDataset
from pgitool.tasks.runs import Run


def build_classifier(settings: dict[str, Any]) -> torch.nn.Module:
    check_choice("model", settings["model"], tuple(CLASSIFIERS))
    return CLASSIFIERS[settings["model"]][0](len(settings["classes"]), **settings["network"])


@torch.no_grad()
def classify(model: torch.nn.Module, dataset: PgiDataset, advance: Advance = lambda done: None) -> np.ndarray:
    """The class that `model`, in evaluation mode, gives each item."""
    device, predicted = next(model.parameters()).device, []
    for images, _ in dataset.batches(64 if device.type == "cpu" else 1024):
        predicted.append(model(images.to(device)).argmax(dim=1).cpu())
        advance(len(images))
    return torch.cat(predicted).numpy()


def require_labels(store: Store) -> None:
    if not (store.good & (store.summary["label"] != NONE)).any():
        raise PgiError(
            f"{store.path} has no labels; put the files in a folder for each class, or list them with "
            "--labels FILE.csv, and run `pgitool sample` again"
        )


def require_encoding(store: Store, run: Run) -> None:
    """Refuse a store that lacks the kind of image that `run` was trained on."""
    name, needed = run.settings["pgi"], Encoding(**run.settings["encoding"])
    exists = name in store.encodings
    if not exists or replace(store.encoding(name), seed=needed.seed) != needed:
        command = f"pgitool encode {store.quoted} {needed.options(name)}" + " --overwrite" * exists
        raise PgiError(f"{store.path} lacks the encoding that {run.folder} was trained on; run `{command}`")
