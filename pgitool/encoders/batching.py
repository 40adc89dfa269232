"""What the modes with a network share."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from pgitool.devices import pick_device
from pgitool.encoders import Encode, Encoded
from pgitool.geometry.quality import kept_points
from pgitool.geometry.resampling import keep_every_point, resample_nearest
from pgitool.memory import keep_freed_memory
from pgitool.settings import Encoding


def batch_size(points: int, device: str | None) -> int:
    return max(1, (4096 if pick_device(device).type == "cpu" else 65536) // points)


def in_batches(encode: Callable[[np.ndarray], list[Encoded]]) -> Encode:
    """Serve clouds of any sizes with `encode`, which takes a [B, P, C] array."""
    keep_freed_memory()
    return partial(by_size, encode)


def by_size(encode: Callable[[np.ndarray], list[Encoded]], clouds: list[np.ndarray]) -> list[Encoded]:
    results: dict[int, Encoded] = {}
    for size in {len(cloud) for cloud in clouds}:
        batch = [at for at, cloud in enumerate(clouds) if len(cloud) == size]
        results.update(zip(batch, encode(np.stack([clouds[at] for at in batch])), strict=True))
    return [results[at] for at in range(len(clouds))]


def as_columns(points: np.ndarray, device: torch.device) -> torch.Tensor:
    """[B, P, C] points as the [B, C, P, 1] tensor that networks take."""
    return torch.from_numpy(points).to(device).mT[..., None]


def resample(places: np.ndarray, encoding: Encoding) -> tuple[np.ndarray, float]:
    """The index image of a [P, 2] embedding, and the share of the points that Eq. 4 alone keeps."""
    index = resample_nearest(places, encoding.resolution)
    kept = float(kept_points(index, len(places)).mean())
    return keep_every_point(places, index, encoding.seed) if encoding.resample == "lossless" else index, kept
