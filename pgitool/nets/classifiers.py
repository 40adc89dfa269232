"""Classifiers by name. Each maps [B, 3, M, M] images to [B, classes] logits."""

from collections.abc import Callable
from typing import Any

from torch import nn

from pgitool.nets.window_net import WindowNet

DEFAULT_CLASSIFIER = "window-net"

CLASSIFIERS: dict[str, tuple[Callable[..., nn.Module], dict[str, Any]]] = {
    "window-net": (WindowNet, {"width": 64, "dropout": 0.3}),
}
"""The network, and the arguments beside `classes` that a new run takes and records."""
