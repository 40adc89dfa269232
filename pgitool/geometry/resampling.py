"""Hard resampling: an embedding of points in the unit square to an index image."""

from functools import lru_cache

import numpy as np

from pgitool.geometry.jit import kernel
from pgitool.geometry.layout import require_room, sweep_pairs
from pgitool.geometry.neighbours import nearest
from pgitool.geometry.quality import kept_points

SWAP_ROUNDS = 600


@lru_cache(4)
def pixel_places(side: int) -> np.ndarray:
    """The [side², 2] places of an image's pixels in the unit square, row by row. Callers share the array."""
    return np.indices((side, side)).reshape(2, -1).T / (side - 1)


def resample_nearest(embedding: np.ndarray, side: int) -> np.ndarray:
    """ParaNet's Eq. 4: each pixel takes the point embedded nearest to it. Crowded points get no pixel."""
    return nearest(embedding, pixel_places(side))[1].reshape(side, side)


def keep_every_point(embedding: np.ndarray, index: np.ndarray, seed: int = 0) -> np.ndarray:
    """Change the image `index`, from `resample_nearest`, as little as it takes to hold every point.

    Lost points take pixels that repeat a point. Swaps that shorten the squared distances from pixels to
    their points' places then pass the displacement along. Only the embedding is consulted, never 3D.
    """
    side = len(index)
    require_room(len(embedding), side)
    lost = np.flatnonzero(~kept_points(index, len(embedding)))
    if not len(lost):
        return index
    flat, pixels = index.ravel().copy(), pixel_places(side)
    spare = np.ones(len(flat), bool)
    spare[np.unique(flat, return_index=True)[1]] = False
    while len(lost):
        free = np.flatnonzero(spare)
        wishes = free[nearest(pixels[free], embedding[lost], min(8, len(free)))[1]]
        lost = lost[: _grant(lost, wishes, spare, flat)]
        if len(lost) and len(lost) > 0.75 * len(wishes):  # one clump: any pixels will do for the swaps
            flat[np.flatnonzero(spare)[: len(lost)]] = lost
            break

    state, target = np.zeros((4, len(flat)), np.float32), np.zeros((3, len(flat)), np.float32)
    state[:2], state[3], target[:2] = embedding[flat].T, flat, pixels.T
    _sweep_all(state, target, _swap_offsets(side, seed))
    return state[3].astype(np.int64).reshape(side, side)


@lru_cache(4)
def _swap_offsets(side: int, seed: int) -> np.ndarray:
    reach = np.geomspace(side / 2, 1, SWAP_ROUNDS)[:, None]
    down, across = np.rint(np.random.default_rng(seed).uniform(-1, 1, (SWAP_ROUNDS, 2)) * reach).T
    return np.abs(down * side + across).astype(np.int64)


@kernel
def _sweep_all(state: np.ndarray, target: np.ndarray, offsets: np.ndarray) -> None:
    for offset in offsets:
        sweep_pairs(state, target, state.shape[1], max(offset, 1))


@kernel
def _grant(lost: np.ndarray, wishes: np.ndarray, spare: np.ndarray, flat: np.ndarray) -> int:
    """Give each lost point the first of its wishes that is still spare. Those left move to the front."""
    left = 0
    for at in range(len(lost)):
        for pixel in wishes[at]:
            if spare[pixel]:
                spare[pixel], flat[pixel] = False, lost[at]
                break
        else:
            lost[left] = lost[at]
            left += 1
    return left
