"""`--model sheets`, the default."""

from collections.abc import Sequence

import numpy as np
import torch

from pgitool.models.pu.upsampler import FINE, ROUGH, Upsampler
from pgitool.tasks.pu.sheet_loss import draw_example, sheet_loss
from pgitool.tasks.pu.sheets import densify
from pgitool.tasks.pu.truth import Truth
from pgitool.training.stepper import Schedule

__all__ = ["build", "densify", "loss", "matrices"]

BATCH, STEPS = 4, 250
SCHEDULE = Schedule(epochs=10, lr=2e-3, muon_lr=0.005, weight_decay=0.02, warm_up=0.01, clip=0.2, bf16=False)
MAX_RATIO = 16
KEEPS_INPUT = True


def build() -> Upsampler:
    return Upsampler()


def matrices(net: Upsampler) -> list[torch.nn.Parameter]:
    return [weight for name, weight in net.named_parameters() if weight.ndim > 1 and "head" not in name]


def loss(net: Upsampler, shapes: Sequence[Truth], rng: np.random.Generator) -> torch.Tensor:
    return sheet_loss(
        net, [draw_example(shape, rng) for shape in shapes], ROUGH if rng.random() < 0.4 else FINE
    )[0]
