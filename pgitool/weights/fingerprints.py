"""The fingerprints of training shapes, packed small to go with weights."""

import base64
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pgitool.geometry.fingerprint import MOMENTS, STORED

SHAPE = np.dtype([("key", "<u8"), ("label", "<i4"), ("logs", "<f4", 2), ("moments", "<i2", len(STORED))])
"""The start of a file's hash, a number for its class, and its fingerprint."""
STEPS = 32767  # of a moment from 0 to 1, which is the most that it can be
SHIPPED = Path(__file__).with_name("fingerprints.npy")


def keys(hashes: Iterable[str]) -> np.ndarray:
    return np.array([int(content[:16], 16) for content in hashes], np.uint64)


def pack(hashes: Iterable[str], labels: np.ndarray | int, prints: np.ndarray) -> np.ndarray:
    shapes = np.empty(len(prints), SHAPE)
    shapes["key"], shapes["label"] = keys(hashes), labels
    shapes["logs"], shapes["moments"] = prints[:, : MOMENTS.start], np.rint(prints[:, MOMENTS] * STEPS)
    return shapes


def unpack(shapes: np.ndarray) -> np.ndarray:
    return np.hstack([shapes["logs"], shapes["moments"] / STEPS], dtype=np.float32)


def to_text(shapes: np.ndarray) -> list[str]:
    """One word per distinct shape, sorted."""
    return sorted({base64.b64encode(shape.tobytes()).decode() for shape in shapes})


def from_text(words: list[str]) -> np.ndarray:
    return np.frombuffer(bytearray().join(map(base64.b64decode, words)), SHAPE)


def shipped_shapes() -> np.ndarray:
    """The training shapes of those shipped weights that list only hashes."""
    return np.load(SHIPPED) if SHIPPED.exists() else np.empty(0, SHAPE)
