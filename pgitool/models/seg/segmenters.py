"""Segmenters by name, and the head that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from pgitool.models.cls.pe_net import PeNetPoints
from pgitool.models.seg.window_unet import WindowUnet


class Segmenter(nn.Module):
    """A network of per-point features, told the category, and one linear head for each category's parts."""

    replayable = True

    def __init__(self, body: Callable[..., nn.Module], parts: list[int], **arguments: Any) -> None:
        super().__init__()
        self.body = body(len(parts), **arguments)
        width = self.body.outputs
        assert isinstance(width, int)
        self.head = nn.Embedding(len(parts), (width + 1) * max(parts))
        nn.init.normal_(self.head.weight, std=0.3 * width**-0.5)
        self.absent: torch.Tensor
        self.register_buffer(
            "absent", torch.arange(max(parts)) >= torch.tensor(parts)[:, None], persistent=False
        )

    def forward(
        self, points: torch.Tensor, counts: torch.Tensor, index: torch.Tensor, category: torch.Tensor
    ) -> torch.Tensor:
        """[B, 6, N, 1] points with their [B, M, M] layout to [B, N, most parts] logits."""
        features = self.body(points, counts, index, category)  # [B, N, outputs]
        head = self.head(category).view(len(points), features.shape[2] + 1, -1)
        return (
            torch.baddbmm(head[:, :1], features, head[:, 1:])
            .float()
            .masked_fill(self.absent[category, None], -1e4)
        )


@dataclass(frozen=True)
class Kind:
    body: Callable[..., nn.Module]
    arguments: dict[str, Any]  # beside the number of categories; a run records them
    images: bool = True  # whether it needs an encoding


SEGMENTERS = {
    "window-unet": Kind(WindowUnet, {"width": 48}),
    "pe-net": Kind(PeNetPoints, {"widths": (64, 128, 1024)}, images=False),
}
