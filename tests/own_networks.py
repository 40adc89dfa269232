"""Networks as users write them, awkward ones included."""

import torch
from torch import nn


class Awkward(nn.Module):
    """Lazy, tied, frozen and unused weights, and a batch norm without statistics."""

    def __init__(self, classes):
        super().__init__()
        self.first, self.norm = nn.LazyConv2d(16, 3), nn.BatchNorm2d(16, track_running_stats=False)
        self.second, self.twin, self.unused = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 16)
        self.twin.weight = self.second.weight
        self.twin.bias.requires_grad_(False)
        self.out = nn.Linear(16, classes)

    def forward(self, images):
        return self.out(self.twin(self.second(self.norm(self.first(images)).amax((2, 3))).relu()))


def awkward(classes):
    return Awkward(classes)


class OwnLoss(nn.Sequential):
    def __init__(self, outputs, pool=True):
        pooling = (nn.AdaptiveMaxPool2d(1), nn.Flatten()) if pool else ()
        super().__init__(nn.Conv2d(3, 16, 1), nn.ReLU(), nn.Conv2d(16, outputs, 1), *pooling)
        self.free, self.slow = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def loss(self, inputs, target, criterion):
        return criterion(self(*inputs), target) - self.free - self.slow

    def parameter_groups(self):
        return [{"params": [self.slow], "lr_scale": 0.1}]

    def metrics(self):
        return {"free": self.free.item(), "slow": self.slow.item()}


class LibraryStyle(nn.Sequential):
    """Returns more than logits, and uses the optional methods' names for other things."""

    def __init__(self, num_classes=1000, wrap=lambda logits: {"logits": logits}):
        super().__init__(nn.Conv2d(3, num_classes, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.wrap, self.metrics, self.loss = wrap, {}, nn.CrossEntropyLoss()

    def forward(self, images):
        return self.wrap(self[2](self[1](self[0](images))))

    def on_train_start(self):
        raise AssertionError

    def parameter_groups(self):
        return [{"params": self[0].weight, "lr_scale": 2}]


def like_torchvision(*, weights=None, **kwargs):
    return LibraryStyle(**kwargs)


def like_timm(pretrained=False, **kwargs):
    assert pretrained is False
    return LibraryStyle(wrap=lambda logits: (logits, None), **kwargs)


def fails_backwards(classes):
    return LibraryStyle(classes, lambda logits: logits.sigmoid().add_(1))


class FewDistances(nn.Linear):
    """Uses `cdist` on few points, as the built-in segmenters do on small images."""

    def __init__(self, classes):
        super().__init__(12, classes)

    def forward(self, images):
        points = images.flatten(2).mT
        return super().forward(torch.cdist(points[:, :3], points[:, -4:]).flatten(1))
