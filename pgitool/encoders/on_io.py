"""`on-io`: ParaNet's unfolding MLPs, optimised for each shape under the repulsion loss, then resampled."""

from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import torch

from pgitool.devices import pick_device
from pgitool.encoders import Encode, Encoded
from pgitool.encoders.batching import batch_size as batch_size
from pgitool.encoders.batching import by_size, in_batches, resample
from pgitool.encoders.unfolding_start import Start
from pgitool.errors import PgiError
from pgitool.geometry.quality import kept_points
from pgitool.geometry.resampling import resample_nearest
from pgitool.nets.unfolding import repulsion, unfold
from pgitool.settings import Encoding

MEASURES = ("nearest_before", "nearest_after", "repulsion_before", "repulsion_after")
SHIPPED = None
MAX_POINTS = 1 << 16

READOUT_STEPS = 24
READOUT_RATE = 0.12  # of the spacing that the points would have if they filled the square evenly
ADAM_STEPS = 2
ADAM_RATE = 5e-7  # the bumps are steep: ten times as much undoes the steps before


def prepared(
    points: int, encoding: Encoding, device: str | None, weights: None = None
) -> AbstractContextManager[Encode]:
    if points > MAX_POINTS:
        raise PgiError(f"`on-io` takes at most {MAX_POINTS} points a shape, not {points}; use --mode direct")
    return in_batches(partial(_encode_batch, encoding=encoding, device=pick_device(device)))


def encode(clouds: list[np.ndarray], encoding: Encoding, device: str | None) -> list[Encoded]:
    """Encode [P, 3] clouds in the unit sphere, on torch's threads as they are set."""
    return by_size(partial(_encode_batch, encoding=encoding, device=pick_device(device)), clouds)


def _encode_batch(clouds: np.ndarray, encoding: Encoding, device: torch.device) -> list[Encoded]:
    before, after = optimise(np.ascontiguousarray(clouds[..., :3], np.float32), encoding, device)
    losses = (repulsion(places, encoding.resolution).tolist() for places in (before, after))
    results: list[Encoded] = []
    for first, last, *loss in zip(before.numpy(), after.numpy(), *losses, strict=True):
        kept_first = float(kept_points(resample_nearest(first, encoding.resolution), len(first)).mean())
        index, kept = resample(last, encoding)
        results.append((index, dict(zip(MEASURES, (kept_first, kept, *loss), strict=True))))
    return results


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
        repulsion(unfold(xyz, mlps), encoding.resolution).sum().backward()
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
        (push,) = torch.autograd.grad(repulsion(embedding, resolution).sum(), embedding)
        slope = (embedding * (1 - embedding)).detach().clamp(min=0.1)  # of the sigmoid
        rate = stride * count * min(1, 1.5 * (1 - step / READOUT_STEPS))
        for at, (start, gradient) in enumerate(zip(starts, (push / slope).numpy(), strict=True)):
            velocities[at] = 0.5 * velocities[at] + start.solve(start.features.T @ gradient)
            readouts[at] = readouts[at] - rate * velocities[at]
    return readouts
