"""One task on several ranks, taking the steps that one process would take on all their batches joined."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

from pgitool.training.stepper import Task

Norm = torch.nn.BatchNorm1d | torch.nn.BatchNorm2d


class ParallelTask:
    """`task`, whose gradients are averaged over the ranks and whose batch norms see every rank's shapes."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self.task, self.model, self.steps = task, task.model.to(device), task.steps
        for module in self.model.modules():
            if isinstance(module, Norm):
                module.forward = partial(_shared_norm, module)  # type: ignore[method-assign]
        # The strides of a 1×1 convolution's gradient differ only along its axes of one, which costs nothing.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        self._loss = DistributedDataParallel(_Loss(task), [device] if device.type == "cuda" else None)

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        return self.task.batches(rng)

    def loss(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Weighted by this rank's share of the shapes, so that every shape counts the same."""
        shapes = torch.full((), float(len(batch[0])), device=batch[0].device)
        dist.all_reduce(shapes)
        return self._loss(batch) * (len(batch[0]) * dist.get_world_size() / shapes)

    def validate(self) -> dict[str, float]:
        return self.task.validate()

    def matrices(self) -> list[torch.nn.Parameter]:
        return self.task.matrices()


class _Loss(torch.nn.Module):
    """DistributedDataParallel follows only `forward`, and tasks call other methods of their networks too."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self.loss = task.model, task.loss

    def forward(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return self.loss(batch)


def _shared_norm(norm: Any, values: torch.Tensor) -> torch.Tensor:
    """A batch norm's `forward` over the values of all ranks. torch's SyncBatchNorm refuses CPUs."""
    if not norm.training:
        return type(norm).forward(norm, values)
    with torch.no_grad():
        # Given running statistics in float32, it answers in float32 for bfloat16 values too.
        unused = norm.running_mean.clone(), norm.running_var.clone()
        mean, variance = (part.double() for part in torch.batch_norm_update_stats(values, *unused, 0.0))
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (values.numel() // len(mean))
        dist.all_reduce(sums)
        mean, square = sums[1:] / sums[0]
        count, mean, variance = sums[0].float(), mean.float(), (square - mean**2).clamp(min=0).float()
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        norm.num_batches_tracked += 1
    return _Normalise.apply(values, norm.weight, norm.bias, mean, variance, count, norm.eps)


class _Normalise(torch.autograd.Function):
    """Batch norm with given statistics, and the gradient that it has if they are those of all ranks."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> torch.Tensor:
        values, weight, bias, mean, variance, count, context.eps = inputs
        context.save_for_backward(values, weight, mean, variance, count)
        return F.batch_norm(values, mean, variance, weight, bias, eps=context.eps)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        values, weight, mean, variance, count = context.saved_tensors
        inverse = (variance + context.eps).rsqrt()
        direct, for_weight, for_bias = torch.ops.aten.native_batch_norm_backward(
            gradients[0], values, weight, mean, variance, mean, inverse, False, context.eps, [True] * 3
        )
        sums = torch.stack([for_weight, for_bias])
        dist.all_reduce(sums)
        slope, offset = sums * (weight * inverse / count)
        through_statistics = F.batch_norm(values, mean, variance, slope, offset, eps=context.eps)
        return direct.sub_(through_statistics), for_weight, for_bias, None, None, None, None
