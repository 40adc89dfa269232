"""The first layers of a network on PGIs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgitool.models.layers.moments import INVARIANTS, MOMENTS, block_moments, invariants, window_moments
from pgitool.models.layers.windows import pointwise

SIDE = 32  # other resolutions are resampled to this, so the cost is the same at all
RADII, WIDE_RADII = (0.09, 0.2), (0.3, 0.6)


def picked(images: Tensor) -> Tensor:
    """The SIDE² pixels that the stem looks at."""
    return images if images.shape[-1] == SIDE else F.interpolate(images, SIDE, mode="nearest-exact")


class MomentStem(nn.Sequential):
    """[B, 3, M, M] images to [B, channels, 16, 16] features of the local shape, for any 2D network.

    Every other pixel gets its position, and the moments of the points around it at four radii with their
    invariants. Two 1×1 layers follow. Without `wide`, it takes only the moments at the two small radii.
    """

    def __init__(self, channels: int = 64, wide: bool = True) -> None:
        features = 4 + (MOMENTS + INVARIANTS) * len(RADII + WIDE_RADII) if wide else MOMENTS * len(RADII)
        super().__init__(pointwise(3 + features, channels), pointwise(channels, channels))
        self.wide = wide

    def forward(self, images: Tensor) -> Tensor:
        images = picked(images).float().contiguous()
        xyz = images[:, :, ::2, ::2].contiguous()
        with torch.autocast(images.device.type, enabled=False):  # covariances are small differences
            features = [window_moments(images, RADII)]
            if self.wide:
                moments = torch.cat([*features, block_moments(images, WIDE_RADII)], dim=1)
                features = [moments, invariants(moments, xyz)]
        joined = torch.cat([2 * xyz, *features], dim=1)
        return super().forward(joined.contiguous(memory_format=torch.channels_last))

    def positions(self, images: Tensor) -> Tensor:
        """The [B, 3, 16, 16] points that the features belong to, which `WindowPool` takes beside them."""
        return picked(images)[:, :, ::2, ::2].contiguous(memory_format=torch.channels_last)
