"""`pgitool train paranet`: unsupervised pre-training of the unfolding network that `off-io` uses."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from pgitool.data import ranks
from pgitool.data.augment import Augmentation
from pgitool.data.dataset import PointDataset, StoreLike
from pgitool.data.inputs import Batch, Points
from pgitool.data.splits import split_rows
from pgitool.data.stream import hold_or_stream
from pgitool.devices import torch_threads
from pgitool.errors import PgiError
from pgitool.geometry.quality import image_quality
from pgitool.geometry.resampling import resample_nearest
from pgitool.models.layers.backbones import BACKBONES
from pgitool.models.layers.unfolding import repulsion
from pgitool.models.paranet import Unfolder, equal_counts
from pgitool.report import Progress, silent
from pgitool.settings import check_choice
from pgitool.store.format import NONE
from pgitool.store.store import Store, open_store
from pgitool.training.ranks import together
from pgitool.training.runs import Run
from pgitool.training.stepper import Schedule, hidden_matrices
from pgitool.training.trainer import fit, prepare

SHAPES_SEEN = 10_000  # by default, over all epochs
VALIDATION_SHAPES = 64
VALIDATION_RESOLUTION = 128


def train_paranet(
    store: StoreLike = None,
    *,
    model: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Train on the store's training shapes and those with no split. `model` is the backbone."""
    with together(device) as target, torch_threads(workers):
        opened = open_store(store)
        unsplit = np.flatnonzero(opened.good & (opened.summary["split"] == NONE))
        rows = np.union1d(split_rows(opened, "train"), unsplit)
        if not len(rows):
            raise PgiError(f"{opened.path} has no training shapes; add some, and run `pgitool sample` again")
        shapes = len(set(opened.summary["hash"][rows].tolist()))
        task, run, schedule = prepare(
            "paranet",
            opened,
            rows,
            {"model": model, "epochs": epochs, "seed": seed} if resume else None,
            lambda: (_settings(model or "dgcnn", epochs, seed or 0, shapes), None),
            lambda settings, encoder: Pretraining(opened, rows, settings),
        )
        fit(task, run, schedule, target, progress)
    return run


def _settings(model: str, epochs: int | None, seed: int, shapes: int) -> dict[str, Any]:
    check_choice("model", model, tuple(BACKBONES))
    epochs = min(max(round(SHAPES_SEEN / shapes), 1), 1000) if epochs is None else epochs
    return {
        "model": model,
        "network": {"unfolder": {"backbone": model, "summary_points": 128}},
        "epochs": epochs,
        "seed": seed,
        "batch": 4,
        "points": 1024,
        "resolution": 32,  # of the repulsion loss
        "augmentation": asdict(Augmentation(scale=1.1, shift=0.0, mirror=True, rearrange=False)),
        "schedule": asdict(Schedule(epochs, seed, lr=1e-3, muon_lr=0.005, weight_decay=0.0, clip=1.0)),
    }


class Pretraining:
    """The trainer's `Task`."""

    def __init__(self, store: Store, rows: np.ndarray, settings: dict[str, Any]) -> None:
        inputs = Points(store, Augmentation(**settings["augmentation"]), settings["points"])
        self.train = hold_or_stream(inputs, rows, training=True)
        val = split_rows(store, "val")
        self.val = PointDataset(store, val[:: -(-len(val) // VALIDATION_SHAPES) or 1])
        self.settings, self.steps = settings, self.train.steps(settings["batch"], ranks.current())
        torch.manual_seed(settings["seed"])
        self.unfolder = Unfolder(**settings["network"]["unfolder"])
        self.model: torch.nn.Module = torch.nn.ModuleDict({"unfolder": self.unfolder})

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.train.batches(self.settings["batch"], rng, ranks.current())

    def loss(self, batch: Batch) -> torch.Tensor:
        points, counts, _ = batch
        groups = equal_counts(points[:, :3], counts)
        return torch.cat(
            [repulsion(self.unfolder(real), self.settings["resolution"]) for _, real in groups]
        ).mean()

    def validate(self) -> dict[str, float]:
        """The quality of images made by Eq. 4 alone."""
        device, found = next(self.model.parameters()).device, []
        for points, count, _ in (self.val[item] for item in range(len(self.val))):
            real = points[:3, :count]
            index = resample_nearest(
                self.unfolder(real[None].to(device))[0].cpu().numpy(), VALIDATION_RESOLUTION
            )
            found.append(image_quality(real[..., 0].T.numpy(), index))
        return {
            f"val_{key}": float(np.mean([each[key] for each in found])) for key in (found[0] if found else ())
        }

    def matrices(self) -> list[torch.nn.Parameter]:
        return [
            weight for mlp in self.unfolder.mlps for weight in hidden_matrices(mlp.get_submodule("layers"))
        ]
