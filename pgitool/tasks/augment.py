"""Augmentation on pixel values: a PGI's colours are coordinates, so no image needs laying out again."""

import math
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Augmentation:
    """Call it on [B, 3, M, M] images, z up. It draws from torch's generator."""

    scale: float = 1.3  # each axis by a factor between 1/scale and scale
    shift: float = 0.05  # along each axis, at most
    mirror: bool = False  # x and y, each half of the time
    rearrange: bool = True  # flip and transpose the image, which moves no point

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        scale, shift, sign = 2 * torch.rand(3, len(images), 3, 1, 1, device=images.device) - 1
        scale = (scale * math.log(self.scale)).exp()
        if self.mirror:
            scale[:, :2] = scale[:, :2].copysign(sign[:, :2])
        if self.rearrange:
            down, across, transpose = torch.randint(2, (3,)).tolist()
            images = images.flip([2] * down + [3] * across)
            images = images.transpose(2, 3) if transpose else images
        return torch.addcmul(shift * self.shift, images.contiguous(), scale)
