"""`on-io`: ParaNet's unfolding MLPs, optimised for each shape under the repulsion loss, then resampled."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from pgitool.devices import keep_freed_memory, pick_device, torch_threads
from pgitool.encoders import Encoded
from pgitool.encoders.unfolding_start import Start
from pgitool.errors import PgiError
from pgitool.geometry.neighbours import nearest_other
from pgitool.geometry.quality import kept_points
from pgitool.geometry.resampling import keep_every_point, resample_nearest
from pgitool.nets.unfolding import repulsion, unfold
from pgitool.settings import Encoding

MEASURES = ("nearest_before", "nearest_after", "repulsion_before", "repulsion_after")
MAX_POINTS = 1 << 16

READOUT_STEPS = 24
READOUT_RATE = 0.12  # of the spacing that the points would have if they filled the square evenly
ADAM_STEPS = 2
ADAM_RATE = 5e-7  # the bumps are steep: ten times as much undoes the steps before


@contextmanager
def prepared(points: int, encoding: Encoding, device: str | None) -> Iterator[None]:
    if points > MAX_POINTS:
        raise PgiError(f"`on-io` takes at most {MAX_POINTS} points a shape, not {points}; use --mode direct")
    pick_device(device)
    keep_freed_memory()
    with torch_threads(1):  # the batches already run side by side
        yield


def batch_size(points: int, device: str | None) -> int:
    return max(1, (4096 if pick_device(device).type == "cpu" else 65536) // points)


def encode(clouds: list[np.ndarray], encoding: Encoding, device: str | None) -> list[Encoded]:
    results: dict[int, Encoded] = {}
    for count in {len(cloud) for cloud in clouds}:
        batch = [at for at, cloud in enumerate(clouds) if len(cloud) == count]
        before, after = optimise(np.stack([clouds[at] for at in batch]), encoding, pick_device(device))
        for at, first, last in zip(batch, before, after, strict=True):
            measures = {}
            for moment, embedding in (("before", first), ("after", last)):
                index = resample_nearest(embedding.numpy(), encoding.resolution)
                measures[f"nearest_{moment}"] = float(kept_points(index, count).mean())
                measures[f"repulsion_{moment}"] = _loss(embedding[None], encoding.resolution).item()
            if encoding.resample == "lossless":
                index = keep_every_point(last.numpy(), index, encoding.seed)
            results[at] = index, measures
    return [results[at] for at in range(len(clouds))]


@torch.enable_grad()
def optimise(
    points: np.ndarray, encoding: Encoding, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """The [B, N, 2] embeddings of [B, N, 3] points before the first step and after the last."""
    starts = [Start(cloud, encoding.seed) for cloud in points]
    before = torch.from_numpy(np.stack([start.features @ start.readout for start in starts])).sigmoid()
    readouts = _descend_readouts(starts, encoding.resolution)
    shapes = [start.mlps(readout) for start, readout in zip(starts, readouts, strict=True)]

    def stacked(arrays: tuple[np.ndarray, ...]) -> torch.Tensor:
        values = np.stack([np.atleast_2d(array) for array in arrays], dtype=np.float32)
        return torch.from_numpy(values).to(device).requires_grad_()

    mlps = [
        [(stacked(w), stacked(b)) for w, b in (zip(*layer, strict=True) for layer in zip(*mlp, strict=True))]
        for mlp in zip(*shapes, strict=True)
    ]
    weights = [tensor for mlp in mlps for layer in mlp for tensor in layer]
    # Adam treats each weight alone, so the shapes of a batch do not affect one another.
    adam = torch.optim.Adam(weights, ADAM_RATE, betas=(0.7, 0.99), eps=1e-12, fused=True)
    xyz = torch.from_numpy(points).to(device)
    for _ in range(ADAM_STEPS):
        adam.zero_grad()
        _loss(unfold(xyz, mlps), encoding.resolution).sum().backward()
        adam.step()
    with torch.no_grad():
        return before, unfold(xyz, mlps).cpu()


def _descend_readouts(starts: list[Start], resolution: int) -> list[np.ndarray]:
    """Steps on only the weights that the output is linear in, preconditioned by their Gram matrix.

    These skip the hidden layers, so they are far cheaper than a full step, and each goes further.
    """
    readouts = [start.readout for start in starts]
    velocities = [np.zeros_like(readout) for readout in readouts]
    count = len(starts[0].features)
    stride = min(READOUT_RATE * count**-0.5, 0.5 / (resolution - 1))
    for step in range(READOUT_STEPS):
        logits = torch.from_numpy(np.stack([s.features @ r for s, r in zip(starts, readouts, strict=True)]))
        embedding = logits.sigmoid().requires_grad_()
        (push,) = torch.autograd.grad(_loss(embedding, resolution).sum(), embedding)
        slope = (embedding * (1 - embedding)).detach().clamp(min=0.1)  # of the sigmoid
        rate = stride * count * min(1, 1.5 * (1 - step / READOUT_STEPS))
        for at, (start, gradient) in enumerate(zip(starts, (push / slope).numpy(), strict=True)):
            velocities[at] = 0.5 * velocities[at] + start.solve(start.features.T @ gradient)
            readouts[at] = readouts[at] - rate * velocities[at]
    return readouts


def _loss(embedding: torch.Tensor, resolution: int) -> torch.Tensor:
    neighbour = np.stack([nearest_other(places)[1] for places in embedding.detach().cpu().numpy()])
    return repulsion(embedding, torch.from_numpy(neighbour).to(embedding.device), resolution)
