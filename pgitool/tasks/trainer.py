"""The one training loop. A task gives it batches, a loss and validation; it gives back a finished run."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from pgitool.devices import has_bf16
from pgitool.errors import PgiError
from pgitool.files import sole_writer
from pgitool.memory import keep_freed_memory
from pgitool.report import Progress, log, silent
from pgitool.settings import MAX_EPOCHS, check_range
from pgitool.tasks.muon import Muon
from pgitool.tasks.runs import Run
from pgitool.weights.files import Weights, save_tensors

NORM_MOMENTUM = 0.1  # torch's default
CHECKPOINT_SECONDS = 5.0  # between checkpoints, at least; they are taken at the ends of epochs


class Task(Protocol):
    model: torch.nn.Module
    steps: int  # batches an epoch

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        """One epoch. All chance must come from `rng` or torch's generator, so that a resumed run repeats."""

    def loss(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """The loss of a batch, which is on the model's device."""

    def validate(self) -> dict[str, float]:
        """Metrics on the validation shapes. They are recorded; the weights kept are always the last."""

    def matrices(self) -> list[torch.nn.Parameter]:
        """The hidden weights that Muon trains. AdamW trains the rest, each times its `pace` if it has one."""


@dataclass(frozen=True)
class Schedule:
    """Rates warm up, hold, then fall in a straight line to zero."""

    epochs: int
    seed: int = 0
    lr: float = 2e-3
    muon_lr: float = 0.01
    weight_decay: float = 0.05
    warm_up: float = 0.05  # shares of all steps
    decay: float = 0.8
    clip: float | None = None  # largest norm of the gradient
    bf16: bool = True  # where the processor has it

    def __post_init__(self) -> None:
        check_range("epochs", self.epochs, 1, MAX_EPOCHS)

    def factor(self, step: int, steps: int) -> float:
        return min((step + 1) / (self.warm_up * steps), 1.0, (1 - step / steps) / self.decay)


def hidden_matrices(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    """The usual `Task.matrices`: all but the narrow ones, look-up tables and those of the module `head`."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    weights = [
        w for name, w in model.named_parameters() if not name.startswith("head.") and id(w) not in tables
    ]
    return [weight for weight in weights if weight.ndim > 1 and min(weight.shape[:2]) >= 16]


class Stepper:
    """A task's optimisers, and one step of them."""

    def __init__(self, task: Task, schedule: Schedule, device: torch.device) -> None:
        self.task, self.schedule, self.device = task, schedule, device
        self.bf16 = schedule.bf16 and has_bf16(device)
        task.model.to(device)
        matrices = task.matrices()
        rest = [weight for weight in task.model.parameters() if all(weight is not m for m in matrices)]
        groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
        for weight in rest:
            decay = schedule.weight_decay if weight.ndim > 1 else 0.0
            groups.setdefault((decay, getattr(weight, "pace", 1.0)), []).append(weight)
        adam = [{"params": weights, "weight_decay": d, "pace": pace} for (d, pace), weights in groups.items()]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(adam, schedule.lr, fused=True),
            Muon(matrices, schedule.muon_lr, schedule.weight_decay),
        ]

    def step(self, batch: tuple[torch.Tensor, ...], factor: float = 1.0) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            loss = self.task.loss(tuple(part.to(self.device, non_blocking=True) for part in batch))
        self.task.model.zero_grad()
        loss.backward()
        if self.schedule.clip:
            torch.nn.utils.clip_grad_norm_(self.task.model.parameters(), self.schedule.clip)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * factor * group.get("pace", 1.0)
            optimiser.step()
        return loss.detach()

    def save(self, file: Path, epochs: int) -> None:
        tensors = {f"model/{name}": value for name, value in self.task.model.state_dict().items()}
        for number, optimiser in enumerate(self.optimisers):
            for weight, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{weight}/{name}": value for name, value in state.items()}
        save_tensors(file, tensors | {"epochs": torch.tensor(epochs)})

    def load(self, file: Path) -> int:
        """Restore what `save` wrote, and return its count of epochs."""
        tensors = Weights.read(file).tensors
        model = self.task.model
        model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
        for number, optimiser in enumerate(self.optimisers):
            saved = optimiser.state_dict()
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            for key, value in tensors.items():
                if key.startswith(f"{number}/"):
                    _, at, name = key.split("/")
                    if value.ndim:  # fused kernels need each state laid out in memory as its weight is
                        value = torch.empty_like(weights[int(at)]).copy_(value)
                    saved["state"].setdefault(int(at), {})[name] = value
            optimiser.load_state_dict(saved)
        return int(tensors["epochs"])


def fit(task: Task, run: Run, schedule: Schedule, device: torch.device, progress: Progress = silent) -> None:
    """Train `task.model` to the end of `schedule`, from the run's checkpoint if it has one."""
    keep_freed_memory()
    stepper, checkpoint = Stepper(task, schedule, device), run.folder / "checkpoint.safetensors"
    with sole_writer(run.folder / ".lock", run.folder):
        try:
            done = stepper.load(checkpoint) if checkpoint.exists() else 0
        except PgiError:
            log.warning("%s is damaged, so training starts again", checkpoint)
            done = 0
        history = run.history[:done]
        start = f"Resuming {run.folder} after epoch {done} of" if done else f"Training {run.folder} for"
        precision = "bfloat16" if stepper.bf16 else "float32"
        log.info("%s %d epochs, on %s in %s", start, schedule.epochs, device, precision)
        run.update(device=str(device), precision=precision, threads=torch.get_num_threads())
        saved = time.monotonic()
        began = saved - (history[-1]["seconds"] if history else 0.0)
        with progress("Training", (schedule.epochs - done) * task.steps, "steps") as advance:
            for epoch in range(done, schedule.epochs):
                rng = np.random.default_rng((schedule.seed, epoch))
                torch.manual_seed(int(rng.integers(1 << 63)))
                task.model.train()
                total = torch.zeros((), device=device)
                for step, batch in enumerate(task.batches(rng), epoch * task.steps):
                    if step < 1 / NORM_MOMENTUM:
                        _average_norms(task.model, step)
                    total += stepper.step(batch, schedule.factor(step, schedule.epochs * task.steps))
                    advance(1)
                loss = total.item() / task.steps
                if not math.isfinite(loss):
                    raise PgiError(f"the loss is not finite in epoch {epoch + 1}; try another --seed")
                task.model.eval()
                with torch.no_grad():
                    metrics = {"loss": loss, **task.validate()}
                history.append({"epoch": epoch + 1, "seconds": round(time.monotonic() - began, 2), **metrics})
                if time.monotonic() - saved >= CHECKPOINT_SECONDS or epoch == done:
                    run.update(history=history)  # first, so that it is never behind the checkpoint
                    stepper.save(checkpoint, epoch + 1)
                    saved = time.monotonic()
                    log.info("Epoch %d: %s", epoch + 1, ", ".join(f"{k} {v:.4g}" for k, v in metrics.items()))
        task.model.eval()
        encoder = run.encoder()
        seen = run.trained_on | (encoder.trained_on if encoder else set())
        about = {"task": run.task, "settings": run.settings, "trained_on": sorted(seen)}
        save_tensors(run.folder / "model.safetensors", task.model.state_dict(), about)
        run.update(history=history, finished=True)
        for leftover in [checkpoint, *run.folder.glob("*.partial")]:
            leftover.unlink(missing_ok=True)


def _average_norms(model: torch.nn.Module, step: int) -> None:
    """Make batch norms take plain means at first, or a short run ends with their made-up starting values."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.momentum = 1 / (step + 1)
