"""`pgitool train seg`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from pgitool.data import ranks
from pgitool.data.augment import Augmentation
from pgitool.data.dataset import StoreLike
from pgitool.data.inputs import Batch
from pgitool.devices import torch_threads
from pgitool.errors import PgiError
from pgitool.models.seg.segmenters import SEGMENTERS
from pgitool.report import Progress, log, silent
from pgitool.settings import check_choice
from pgitool.store.store import Store, open_store
from pgitool.tasks.seg.data import category_of, part_dataset, parts_in, rows_with_parts
from pgitool.tasks.seg.scores import build_segmenter, score_shapes, summarise
from pgitool.training.ranks import together
from pgitool.training.runs import Run
from pgitool.training.stepper import Schedule, hidden_matrices
from pgitool.training.trainer import fit, prepare
from pgitool.weights.files import Weights, stored_weights

EFFORT = 4000  # the default epochs, times the square root of the number of shapes
MAX_DEFAULT_EPOCHS = 400
AUGMENTATION = Augmentation(scale=1.2, shift=0.03, rearrange=False, turn=0.5, bare=0.15)


def train_seg(
    store: StoreLike = None,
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
    """Train one part segmenter for all categories into `runs/`, or finish an interrupted run just like it."""
    with together(device) as target, torch_threads(workers):
        opened = open_store(store)
        rows = rows_with_parts(opened, "train")
        if not len(rows):
            raise PgiError(
                f"{opened.path} has no training shapes with part labels; add some as <class>/train/<file>"
            )
        task, run, schedule = prepare(
            "seg",
            opened,
            rows,
            {"model": model, "pgi": pgi, "epochs": epochs, "seed": seed} if resume else None,
            lambda: resolve_settings(opened, model or "window-unet", pgi, epochs, seed or 0),
            lambda settings, encoder: Segmentation(opened, settings),
        )
        fit(task, run, schedule, target, progress)
    return run


def resolve_settings(
    store: Store, model: str, pgi: str | None, epochs: int | None, seed: int
) -> tuple[dict[str, Any], Weights | None]:
    """Everything that decides a run's weights apart from its shapes, and its encoding's weights, if any."""
    check_choice("model", model, tuple(SEGMENTERS))
    encoding = encoder = None
    if SEGMENTERS[model].images:
        pgi = store.choose_encoding(pgi)
        encoding, encoder = store.encoding(pgi), stored_weights(store, pgi)
        if encoding.resample != "lossless":
            raise PgiError(f"{pgi} loses points, which then could not be labelled; name a lossless encoding")
    elif pgi is not None:
        raise PgiError(f"{model} reads points, not an encoding; drop --pgi")
    rows = rows_with_parts(store, "train")
    shapes = int((store.summary["draw"][rows] == 0).sum())
    epochs = min(round(EFFORT / shapes**0.5), MAX_DEFAULT_EPOCHS) if epochs is None else epochs
    return {
        "model": model,
        "network": SEGMENTERS[model].arguments,
        "parts": parts_in(store, rows),
        **store.provenance(pgi),
        "epochs": epochs,
        "seed": seed,
        "batch": 16,
        "augmentation": asdict(AUGMENTATION),
        "schedule": asdict(Schedule(epochs, seed, lr=4e-3, weight_decay=0.1)),
    }, encoder


def known_categories(store: Store, rows: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    """Which of `rows` are of a category that the network was trained on."""
    return np.array(
        [category_of(store, n) in settings["parts"] for n in store.summary["label"][rows].tolist()], bool
    )


class Segmentation:
    """The trainer's `Task`."""

    def __init__(self, store: Store, settings: dict[str, Any]) -> None:
        train, val, pgi = rows_with_parts(store, "train"), rows_with_parts(store, "val"), settings["pgi"]
        val = val[known_categories(store, val, settings)]
        self.parts = parts_in(store, val, settings["parts"])
        self.train = part_dataset(store, train, settings["parts"], pgi, settings["augmentation"])
        self.val = part_dataset(store, val[ranks.current().share(len(val))], self.parts, pgi)
        log.info("%d shapes train and %d validate", len(self.train), len(val))
        self.settings, self.steps = settings, self.train.steps(settings["batch"], ranks.current())
        torch.manual_seed(settings["seed"])
        self.model: torch.nn.Module = build_segmenter(settings)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return self.train.batches(self.settings["batch"], rng, ranks.current())

    def loss(self, batch: Batch) -> torch.Tensor:
        """Cross-entropy, and one less the soft IoU, in which a small part weighs as much as a large one."""
        *inputs, truth, _ = batch
        logs = self.model(*inputs).mT.contiguous().log_softmax(dim=1)  # [B, parts, N]
        real = (truth >= 0)[:, None]
        chance, wanted = (
            logs.exp() * real,
            truth[:, None] == torch.arange(logs.shape[1], device=logs.device)[:, None],
        )
        both, sizes = (chance * wanted).sum(dim=2), wanted.sum(dim=2)
        iou = both / (chance.sum(dim=2) + sizes - both).clamp(min=1e-6)
        return F.nll_loss(logs, truth, ignore_index=-1) + (1 - iou.sum() / (sizes > 0).sum())

    def validate(self) -> dict[str, float]:
        shares = ranks.gather(list(score_shapes(self.model, self.val, self.parts)))
        if not any(shares):
            return {}
        scores = summarise([score for share in shares for score in share])
        return {f"val_{name}": scores[name] for name in ("accuracy", "instance_miou")}

    def matrices(self) -> list[torch.nn.Parameter]:
        return hidden_matrices(self.model)
