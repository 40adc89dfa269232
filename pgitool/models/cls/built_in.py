"""The built-in classifiers. Each maps a batch of what it reads to [B, classes] logits."""

from pgitool.models.cls.moment_net import MomentNet
from pgitool.models.cls.paranet_sc import ParaNetSc
from pgitool.models.cls.pe_net import PeNet, VectorHead
from pgitool.models.cls.window_net import WindowNet
from pgitool.models.registry import MODELS, Model

_LIGHT_DECAY = {"weight_decay": 0.05}


def _paranet_sc(**arguments: bool) -> Model:
    papers = {"scale": 1.0, "shift": 0.0, "rearrange": False, "dropout": 0.25, "jitter": 0.01}
    return Model(
        ParaNetSc,
        arguments,
        resolution=128,
        augmentation=papers,
        muon=False,
        batch=32,
        schedule=_LIGHT_DECAY,
        effort=4000,
    )


def _pe_net(*widths: int, normals: bool = True) -> Model:
    encoder = {"widths": widths, "normals": normals}
    papers = {"scale": 1.2, "rearrange": False, "jitter": 0.005, "bare": 0.15}
    return Model(
        PeNet,
        {"encoder": encoder},
        "points",
        augmentation=papers,
        schedule=_LIGHT_DECAY,
        effort=1800,
        points=256,
    )


MODELS["cls"] |= {
    "moment-net": Model(MomentNet, {"width": 80, "dropout": 0.3, "align": "no", "every_pixel": True}),
    "window-net": Model(
        WindowNet,
        {"width": 64, "dropout": 0.3, "every_pixel": True},
        augmentation={},
        schedule=_LIGHT_DECAY,
        effort=4000,
    ),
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
    "vector-head": Model(VectorHead, {}, "vectors", schedule=_LIGHT_DECAY, effort=2000),
}
