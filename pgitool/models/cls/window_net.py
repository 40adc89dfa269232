"""The lightest classifier, and the body of the default one."""

from collections.abc import Callable

import torch
from torch import nn

from pgitool.models.interface import Groups, without_muon
from pgitool.models.layers.stem import Align, MomentStem
from pgitool.models.layers.windows import GlobalMax, WindowPool


class WindowNet(nn.Module):
    """Local moments at 16², two poolings over windows, and the global maximum of all three scales."""

    replayable = True
    wide = False

    def __init__(
        self,
        classes: int,
        width: int = 64,
        dropout: float = 0.3,
        align: Align = "no",
        every_pixel: bool = False,
    ) -> None:
        super().__init__()
        self.stem = MomentStem(width, self.wide, align, every_pixel)
        self.pools = nn.ModuleList([WindowPool(width, 2 * width), WindowPool(2 * width, 3 * width)])
        self.maxima = nn.ModuleList(GlobalMax(i * width, o * width) for i, o in ((1, 2), (2, 4), (3, 4)))
        self.head = nn.Sequential(
            nn.BatchNorm1d(10 * width),
            nn.Dropout(dropout / 2),
            nn.Linear(10 * width, 256, bias=False),
            nn.BatchNorm1d(256),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            nn.Linear(256, classes),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def scales(
        self, images: torch.Tensor, pose: Callable[[torch.Tensor], torch.Tensor] | None = None
    ) -> list[torch.Tensor]:
        """[B, 3, M, M] images to features at 16², 8² and 4²."""
        features, xyz = self.stem.with_positions(images, pose)
        scales = [features]
        for pool in self.pools:
            features, xyz = pool(scales[-1], xyz)
            scales.append(features)
        return scales

    def pooled(self, scales: list[torch.Tensor]) -> torch.Tensor:
        """[B, 10 × width] vectors."""
        return torch.cat([maximum(scale) for maximum, scale in zip(self.maxima, scales, strict=True)], dim=1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.pooled(self.scales(images)))

    def parameter_groups(self) -> Groups:
        return without_muon(self.head)
