"""`pgitool train seg`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pgitool.models.seg.built_in  # noqa: F401
from pgitool.data import ranks
from pgitool.data.augment import Augmentation
from pgitool.data.dataset import StoreLike
from pgitool.data.inputs import Batch
from pgitool.errors import PgiError
from pgitool.models.interface import loss_of
from pgitool.models.registry import Model, ModelLike
from pgitool.models.seg.heads import ImageSegmenter
from pgitool.report import Progress, log, silent
from pgitool.store.store import Store
from pgitool.tasks.seg.data import (
    SegSettings,
    known_categories,
    part_dataset,
    parts_in,
    rows_with_parts,
    unused_labels,
)
from pgitool.tasks.seg.scores import score_shapes, summarise
from pgitool.training.runs import Run
from pgitool.training.settings import Options, default_epochs
from pgitool.training.task import Task, own_network, try_out
from pgitool.training.trainer import train
from pgitool.weights.files import Weights, stored_weights

EFFORT, MAX_DEFAULT_EPOCHS = 4000, 400
AUGMENTATION = Augmentation(scale=1.2, shift=0.03, rearrange=False, turn=0.5, bare=0.15)


def train_seg(
    store: StoreLike = None,
    *,
    model: ModelLike = None,
    pgi: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    batch: int | None = None,
    val: float | None = None,
    resume: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Train one part segmenter for all categories into `runs/`, or finish an interrupted run just like it.

    `model` is a name, `FILE.py:FACTORY`, or a function from the number of parts to a torch module.
    """
    return train(Segmentation, Options(**locals()))


class Segmentation(Task[SegSettings]):
    name, settings_type, default_model = "seg", SegSettings, "window-unet"

    @staticmethod
    def resolve(
        store: Store, options: Options, name: str, model: Model
    ) -> tuple[SegSettings, Weights | None]:
        if not len(rows := rows_with_parts(store, "train", options.val)):
            raise PgiError(
                f"{store.path} has no training shapes with part labels", "add some as <class>/train/<file>"
            )
        if note := unused_labels(store):
            log.info("Beside the parts that this run learns, %s", note)
        pgi = start = None
        if model.reads != "points":
            pgi = store.choose_encoding(options.pgi)
            if store.encoding(pgi).resample != "lossless":
                raise PgiError(
                    f"{pgi} loses points, which then could not be labelled", "name a lossless encoding"
                )
            start = stored_weights(store, pgi)
        elif options.pgi is not None:
            raise PgiError(f"{name} reads points, not an encoding", "drop --pgi")
        epochs = default_epochs(EFFORT, int((store.summary["draw"][rows] == 0).sum()), MAX_DEFAULT_EPOCHS)
        common = options.common(name, model, epochs=epochs, batch=16, lr=4e-3, weight_decay=0.1)
        parts = parts_in(store, rows)
        return SegSettings(
            **common, **store.provenance(pgi), parts=parts, outward=True, augmentation=AUGMENTATION
        ), start

    @classmethod
    def build(cls, settings: SegSettings, model: Model) -> nn.Module:
        sizes = [len(names) for names in settings.parts.values()]
        if model.code is None:
            return model.build(sizes, **settings.network)
        adapter = ImageSegmenter(own_network(model, sum(sizes)), sizes)
        side = settings.encoding.resolution if settings.encoding else 0
        index = torch.arange(side * side).view(side, side).expand(2, -1, -1)
        image, extras = adapter.arguments(torch.rand(2, 6, side * side, 1), index, torch.tensor([0, 0]))
        try_out(adapter.network, image, (2, sum(sizes), "H", "W"), **extras)
        return adapter

    def prepare(self, model: Model, start: Weights | None, options: Options) -> None:
        store, settings = self.store, self.settings
        self.rows, val = (rows_with_parts(store, split, settings.val) for split in ("train", "val"))
        val = val[known_categories(store, val, settings.parts)]
        self.parts = parts_in(store, val, settings.parts)
        self.shapes = part_dataset(store, self.rows, settings.parts, settings, settings.augmentation)
        self.val = part_dataset(store, val[ranks.current().share(len(val))], self.parts, settings)
        log.info("%d shapes train and %d validate", len(self.shapes), len(val))

    def loss(self, batch: Batch) -> Tensor:
        return loss_of(self.network, batch[:-2], batch[-2], part_loss)

    def validate(self) -> dict[str, float]:
        shares = ranks.gather(list(score_shapes(self.network, self.val, self.parts)))
        if not any(shares):
            return {}
        scores = summarise([score for share in shares for score in share])
        return {f"val_{name}": scores[name] for name in ("accuracy", "instance_miou")}


def part_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy, and one less the soft IoU, in which a small part weighs as much as a large one."""
    logs = logits.mT.contiguous().log_softmax(dim=1)  # [B, parts, N]
    chance = logs.exp() * (truth >= 0)[:, None]
    wanted = truth[:, None] == torch.arange(logs.shape[1], device=logs.device)[:, None]
    both, sizes = (chance * wanted).sum(dim=2), wanted.sum(dim=2)
    iou = both / (chance.sum(dim=2) + sizes - both).clamp(min=1e-6)
    return F.nll_loss(logs, truth, ignore_index=-1) + (1 - iou.sum() / (sizes > 0).sum())
