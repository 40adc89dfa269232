"""`pgitool train paranet`: unsupervised pre-training of the unfolding network that `off-io` uses."""

from dataclasses import dataclass

import numpy as np
import torch

from pgitool.data.augment import Augmentation
from pgitool.data.dataset import PointDataset, StoreLike
from pgitool.data.inputs import Batch, Points
from pgitool.data.splits import split_rows
from pgitool.data.stream import hold_or_stream
from pgitool.errors import PgiError
from pgitool.geometry.quality import image_quality
from pgitool.geometry.resampling import resample_nearest
from pgitool.models.layers.unfolding import repulsion
from pgitool.models.paranet import equal_counts
from pgitool.models.registry import Model
from pgitool.report import Progress, silent
from pgitool.store.format import NONE
from pgitool.store.store import Store
from pgitool.training.runs import Run
from pgitool.training.settings import Options, Settings
from pgitool.training.task import Task
from pgitool.training.trained import Trained
from pgitool.training.trainer import train
from pgitool.weights.files import Weights

AUGMENTATION = Augmentation(scale=1.1, shift=0.0, mirror=True, rearrange=False)
RATES = {"lr": 1e-3, "muon_lr": 0.005, "weight_decay": 0.0, "clip": 1.0}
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
    return train(Pretraining, Options(**locals()))


@dataclass(frozen=True, kw_only=True)
class ParanetSettings(Settings):
    resolution: int = 32  # of the repulsion loss


def _training_rows(store: Store, val: float | None = None) -> np.ndarray:
    unsplit = np.flatnonzero(store.good & (store.summary["split"] == NONE))
    if not len(rows := np.union1d(split_rows(store, "train", val), unsplit)):
        raise PgiError(f"{store.path} has no training shapes", "add some, and run `pgitool sample` again")
    return rows


class Pretraining(Task[ParanetSettings]):
    name, settings_type, default_model = "paranet", ParanetSettings, "dgcnn"

    @staticmethod
    def resolve(store: Store, options: Options, name: str, model: Model) -> tuple[ParanetSettings, None]:
        shapes = len(set(store.summary["hash"][_training_rows(store)].tolist()))
        epochs = min(max(round(SHAPES_SEEN / shapes), 1), 1000)
        common = options.common(name, model, epochs=epochs, batch=4, **RATES)
        return ParanetSettings(**common, points=1024, augmentation=AUGMENTATION), None

    def prepare(self, model: Model, start: Weights | None, options: Options) -> None:
        store, self.rows = self.store, _training_rows(self.store, self.settings.val)
        inputs = Points(store, self.settings.augmentation, self.settings.points)
        val = split_rows(store, "val", self.settings.val)
        self.shapes = hold_or_stream(inputs, self.rows, training=True)
        self.val = PointDataset(store, val[:: -(-len(val) // VALIDATION_SHAPES) or 1])

    def loss(self, batch: Batch) -> torch.Tensor:
        points, counts, _ = batch
        groups = equal_counts(points[:, :3], counts)
        return torch.cat(
            [repulsion(self.network(real), self.settings.resolution) for _, real in groups]
        ).mean()

    def validate(self) -> dict[str, float]:
        """The quality of images made by Eq. 4 alone."""
        device, found = next(self.network.parameters()).device, []
        for points, count, _ in (self.val[item] for item in range(len(self.val))):
            real = points[:3, :count]
            index = resample_nearest(
                self.network(real[None].to(device))[0].cpu().numpy(), VALIDATION_RESOLUTION
            )
            found.append(image_quality(real[..., 0].T.numpy(), index))
        return {
            f"val_{key}": float(np.mean([each[key] for each in found])) for key in (found[0] if found else ())
        }


class Unfolding(Trained[ParanetSettings]):
    task = Pretraining
