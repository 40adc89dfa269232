"""Training an upsampler on the sources of a store."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from pgitool.data import ranks
from pgitool.devices import torch_threads
from pgitool.errors import PgiError
from pgitool.geometry.shapes import Cloud
from pgitool.report import Progress, log, silent
from pgitool.settings import MAX_SEED, check_range
from pgitool.store.store import Store, open_store
from pgitool.tasks.pu.models import SHIPPED, Model, load_model
from pgitool.tasks.pu.settings import MODELS
from pgitool.tasks.pu.sources import Sources, source_rows
from pgitool.tasks.pu.truth import FEWEST_POINTS, Truth
from pgitool.training.ranks import together
from pgitool.training.runs import Run, resumable_run, start_run
from pgitool.training.stepper import Schedule
from pgitool.training.trainer import fit, one_run
from pgitool.weights.files import shipped

POOL_FACES = 6_000_000  # or points, of the shapes that one epoch draws from: about 1 GB
VALIDATION_BATCHES = 8
FINE_TUNING = 0.2  # of the usual learning rates


class Upsampling:
    """The trainer's task. A batch only names shapes and a seed, since the targets follow from the output."""

    def __init__(self, kind: Model, sources: Sources, rows: np.ndarray, validation: np.ndarray) -> None:
        self.kind, self.sources, self.rows = kind, sources, rows
        self.model, self.steps = kind.build(), kind.STEPS
        self.pool: dict[int, Truth] = {}
        self.validation = [Truth(sources.read(row)) for row in validation.tolist()]

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        group = ranks.current()
        batch = max(int(ranks.portions(self.kind.BATCH, group.size)[group.own]), 1)
        order = np.resize(rng.permutation(self.rows), max(len(self.rows), group.size))
        before, self.pool, faces = self.pool, {}, 0
        for row in order[group.own :: group.size][: self.steps * batch].tolist():
            self.pool[row] = before.pop(row) if row in before else Truth(self.sources.read(row))
            faces += self.pool[row].size
            if faces >= POOL_FACES // group.size:
                break
        before.clear()
        for rows in np.resize(list(self.pool), (self.steps, batch)):
            yield torch.from_numpy(rows), torch.tensor(rng.integers(1 << 62) + group.own)

    def loss(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        rows, seed = batch
        shapes = [self.pool[row] for row in rows.tolist()]
        return self.kind.loss(self.model, shapes, np.random.default_rng(int(seed)))

    def validate(self) -> dict[str, float]:
        rng, starts = np.random.default_rng(0), range(0, len(self.validation), self.kind.BATCH)
        losses = [
            self.kind.loss(self.model, self.validation[at : at + self.kind.BATCH], rng) for at in starts
        ]
        return {"val_loss": torch.stack(losses).mean().item()} if losses else {}

    def matrices(self) -> list[torch.nn.Parameter]:
        return self.kind.matrices(self.model)


def train_pu(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    model: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    fine_tune: bool = False,
    resume: bool = False,
    meshes: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Train on the store's training shapes, and on those that have no split.

    `fine_tune` starts from the shipped weights. `meshes` is a folder that holds sources which have moved.
    """
    with together(device) as target, torch_threads(workers):
        task, run, schedule = _prepare(open_store(store), model, epochs, seed, fine_tune, resume, meshes)
        fit(task, run, schedule, target, progress)
    return run


def _prepare(
    store: Store,
    model: str | None,
    epochs: int | None,
    seed: int | None,
    fine_tune: bool,
    resume: bool,
    meshes: str | os.PathLike[str] | None,
) -> tuple[Upsampling, Run, Schedule]:
    rows, validation = source_rows(store, "train"), source_rows(store, "val")
    given = {"model": model, "epochs": epochs, "seed": seed, "fine-tune": fine_tune or None}
    settings = (
        resumable_run("pu", store, given).settings if resume else _settings(model, epochs, seed, fine_tune)
    )
    kind, start = load_model(settings["model"]), shipped(SHIPPED) if settings["fine-tune"] else None
    schedule = replace(kind.SCHEDULE, epochs=settings["epochs"], seed=settings["seed"])
    if start:
        schedule = replace(schedule, lr=FINE_TUNING * schedule.lr, muon_lr=FINE_TUNING * schedule.muon_lr)

    validation = np.random.default_rng(0).permutation(validation)[: VALIDATION_BATCHES * kind.BATCH]
    sources = Sources(store, np.concatenate([rows, validation]), meshes)
    usable = _dense_enough(sources, rows)
    if not len(usable):
        raise PgiError(
            f"{store.path} has no training mesh, nor a cloud of {FEWEST_POINTS} distinct points; add some"
        )
    if len(usable) < len(rows):
        log.info("Leaving out %d clouds of under %d points", len(rows) - len(usable), FEWEST_POINTS)
    hashes = {sources.hash(row) for row in usable} | (start.trained_on if start else set())

    torch.manual_seed(schedule.seed)
    task = Upsampling(kind, sources, usable, _dense_enough(sources, validation))
    if start:
        start.load_into(task.model)
    if resume:
        return task, resumable_run("pu", store, given, hashes), schedule
    return task, one_run(lambda: start_run("pu", store, settings, hashes)), schedule


def _settings(model: str | None, epochs: int | None, seed: int | None, fine_tune: bool) -> dict:
    model = model or next(iter(MODELS))
    check_range("seed", seed or 0, 0, MAX_SEED)
    if fine_tune and model != (trained := shipped(SHIPPED).about["settings"]["model"]):
        raise PgiError(f"only --model {trained} has shipped weights; drop --fine-tune")
    epochs = load_model(model).SCHEDULE.epochs if epochs is None else epochs
    return {"model": model, "epochs": epochs, "seed": seed or 0, "fine-tune": fine_tune}


def _dense_enough(sources: Sources, rows: np.ndarray) -> np.ndarray:
    """The rows that are meshes, or clouds with enough points to stand for a surface."""
    usable = np.isfinite(sources.store.read(["area"], rows)["area"])
    for at in np.flatnonzero(~usable):
        shape = sources.read(int(rows[at]))
        usable[at] = not isinstance(shape, Cloud) or len(np.unique(shape.points, axis=0)) >= FEWEST_POINTS
    return rows[usable]
