"""ParaNet-PU (Table 6 of the supplement): a 128² image of 256 points becomes a 32² image of 1,024."""

import torch
from torch import Tensor, nn

RESOLUTION = 128


def _convolution(inputs: int, outputs: int, size: int) -> nn.Sequential:
    """A large filter, then max-pooling to half the resolution."""
    before, after = (size - 1) // 2, size // 2
    return nn.Sequential(
        nn.ReplicationPad2d((before, after, before, after)),
        nn.Conv2d(inputs, outputs, size),
        nn.MaxPool2d(2),
        nn.GroupNorm(8, outputs),
        nn.PReLU(),
    )


class SelfAttention(nn.Module):
    """The non-local block of Wang et al. (2018): every pixel attends to every other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.parts = nn.Conv2d(width, 3 * (width // 2), 1)
        self.out = nn.Conv2d(width // 2, width, 1)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, image: Tensor) -> Tensor:
        query, key, value = self.parts(image).flatten(2).transpose(1, 2)[:, None].chunk(3, 3)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value)[:, 0]
        return image + self.gain * self.out(mixed.transpose(1, 2).unflatten(2, image.shape[2:]))


class Projection(nn.Module):
    """A back-projection unit (Haris et al., 2018): project, project back, and project the error too."""

    def __init__(self, width: int, up: bool) -> None:
        super().__init__()
        self.there, self.back, self.error = (
            nn.Sequential((nn.ConvTranspose2d if rising else nn.Conv2d)(width, width, 6, 2, 2), nn.PReLU())
            for rising in (up, not up, up)
        )

    def forward(self, image: Tensor) -> Tensor:
        projected = self.there(image)
        return projected + self.error(self.back(projected) - image)


class ParaNetPU(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            _convolution(3, width // 4, 12),  # [64, 64, 64]
            _convolution(width // 4, width // 2, 8),  # [128, 32, 32]
            SelfAttention(width // 2),
            _convolution(width // 2, width, 6),  # [256, 16, 16]
            SelfAttention(width),
        )
        self.ups = nn.ModuleList(Projection(width, up=True) for _ in range(3))
        self.downs = nn.ModuleList(Projection(width, up=False) for _ in range(2))
        self.sides = nn.ModuleList(nn.Conv2d(width, 3, 1) for _ in range(2))
        self.head = nn.Conv2d(3 * width, 3, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """[B, 3, 128, 128] images to [B, 1024, 3] points, and the two side outputs of [B, 256, 3]."""
        highs, sides = [self.ups[0](self.embed(image))], []
        for down, side, up in zip(self.downs, self.sides, self.ups[1:], strict=True):
            low = down(highs[-1])
            sides.append(side(low).flatten(2).transpose(1, 2))
            highs.append(up(low))
        return self.head(torch.cat(highs, 1)).flatten(2).transpose(1, 2), sides
