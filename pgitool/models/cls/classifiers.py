"""Classifiers by name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from pgitool.models.cls.moment_net import MomentNet
from pgitool.models.cls.paranet_sc import ParaNetSc
from pgitool.models.cls.pe_net import PeNet, VectorHead
from pgitool.models.cls.window_net import WindowNet
from pgitool.models.layers.stem import picked


@dataclass(frozen=True)
class Classifier:
    """A network that maps a batch of what it `reads` to [B, classes] logits, and how it is best trained."""

    network: type[nn.Module]
    arguments: dict[str, Any]  # beside the number of classes; a run records them
    reads: Literal["images", "points", "vectors"] = "images"
    resolution: int | None = None  # the one that it is defined at; any other makes a variant
    augmentation: dict[str, Any] = field(default_factory=dict)
    effort: float = 4000  # the default epochs, times the square root of the number of shapes
    points: int | None = None  # of each shape's, taken for a training step
    pixels: Callable[[Tensor], Tensor] | None = None  # picks those it looks at, before augmentation
    muon: bool = True
    weight_decay: float = 0.05


def _paranet_sc(**arguments: bool) -> Classifier:
    papers = {"scale": 1.0, "shift": 0.0, "rearrange": False, "dropout": 0.25, "jitter": 0.01}
    return Classifier(ParaNetSc, arguments, resolution=128, augmentation=papers, muon=False)


def _pe_net(*widths: int, normals: bool = True) -> Classifier:
    encoder = {"widths": widths, "normals": normals}
    papers = {"scale": 1.2, "rearrange": False, "jitter": 0.005, "bare": 0.15}
    return Classifier(PeNet, {"encoder": encoder}, "points", augmentation=papers, effort=1800, points=256)


CLASSIFIERS = {
    "moment-net": Classifier(
        MomentNet,
        {"width": 64, "dropout": 0.3},
        augmentation={"scale": 1.45, "warp": 0.04},
        effort=4600,
        pixels=picked,
        weight_decay=0.3,
    ),
    "window-net": Classifier(WindowNet, {"width": 64, "dropout": 0.3}),
    "paranet-sc": _paranet_sc(),
    "paranet-sc-resnet18": _paranet_sc(sam=False, cam=False),
    "paranet-sc-no-sam": _paranet_sc(sam=False),
    "paranet-sc-no-cam": _paranet_sc(cam=False),
    "paranet-sc-shuffled": _paranet_sc(shuffle=True),
    "pe-net": _pe_net(64, 128, 1024),
    "pe-net-xyz": _pe_net(64, 128, 1024, normals=False),
    "pe-net-256": _pe_net(64, 128, 256),
    "pe-net-512": _pe_net(64, 128, 512),
    "pe-net-2048": _pe_net(64, 128, 2048),
    "pe-net-depth-2": _pe_net(128, 1024),
    "pe-net-depth-4": _pe_net(64, 128, 256, 1024),
    "vector-head": Classifier(VectorHead, {}, "vectors", effort=2000),
}
