"""What a task is to the trainer, its schedule, and one step of its optimisers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from pgitool.devices import has_bf16
from pgitool.settings import MAX_EPOCHS, check_range
from pgitool.training.muon import Muon
from pgitool.training.replay import Replayed
from pgitool.weights.files import Weights, save_tensors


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
    """The usual `Task.matrices`: all but narrow ones, look-up tables and those in modules named `head…`."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    weights = [
        w for name, w in model.named_parameters() if not name.startswith("head") and id(w) not in tables
    ]
    return [weight for weight in weights if weight.ndim > 1 and min(weight.shape[:2]) >= 16]


class Stepper:
    """A task's optimisers, and one step of them.

    A model that is `replayable` promises that its kernels follow from its inputs' shapes alone and that it
    never waits for a result. On a GPU its steps are replayed as CUDA graphs.
    """

    def __init__(self, task: Task, schedule: Schedule, device: torch.device) -> None:
        self.task, self.schedule, self.device = task, schedule, device
        self.bf16 = schedule.bf16 and has_bf16(device)
        self.replayed = (
            device.type == "cuda"
            and getattr(task.model, "replayable", False)
            and not (torch.distributed.is_available() and torch.distributed.is_initialized())
        )
        self._run: Callable[..., torch.Tensor] = Replayed(self._step, device) if self.replayed else self._step
        task.model.to(device)
        matrices = task.matrices()
        rest = [weight for weight in task.model.parameters() if all(weight is not m for m in matrices)]
        groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
        for weight in rest:
            decay = schedule.weight_decay if weight.ndim > 1 else 0.0
            groups.setdefault((decay, getattr(weight, "pace", 1.0)), []).append(weight)
        adam = [{"params": weights, "weight_decay": d, "pace": pace} for (d, pace), weights in groups.items()]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(adam, schedule.lr, fused=True, capturable=self.replayed),
            Muon(matrices, schedule.muon_lr, schedule.weight_decay),
        ]

    def step(self, batch: tuple[torch.Tensor, ...], factor: float = 1.0) -> torch.Tensor:
        return self._run(torch.tensor(factor) if self.replayed else factor, *batch)

    def _step(self, factor: torch.Tensor | float, *batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=not self.replayed):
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
