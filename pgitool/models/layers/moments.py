"""The local shape around every other pixel of a PGI, as weighted moments of the points nearby.

Weights fall with 3D distance, so pixels across a tear in the image count for nothing. A radius gives the
mean offset, the covariance over its trace (which holds the normal and tells sheets from edges and rods), the
spread and the density.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pgitool.models.layers.windows import FAR, PAIRS, falloff, in_pieces

MOMENTS = 11  # features a radius
INVARIANTS = 8  # likewise
WINDOW, BLOCK = 7, 4  # pixels a side


def _features(mean: Tensor, covariance: Tensor, total: Tensor, radius: float) -> list[Tensor]:
    """From [3, ...] mean offsets, [6, ...] covariances and [...] sums of weights."""
    trace = covariance[:3].sum(0, keepdim=True).clamp(min=0) + 1e-5
    return [mean * (3 / radius), covariance * (3 / trace), trace.sqrt() * (2 / radius), total.log()[None]]


def window_moments(images: Tensor, radii: tuple[float, ...]) -> Tensor:
    """Moments of each pixel's window: [B, 3, M, M] to [B, MOMENTS × radii, M/2, M/2]."""
    if in_pieces(images, 8):
        return torch.cat([window_moments(piece, radii) for piece in images.split(8)])
    centres = images[:, :, ::2, ::2].transpose(0, 1)  # [3, B, H, W]
    windows = F.pad(images, [WINDOW // 2] * 4, value=FAR).unfold(2, WINDOW, 2).unfold(3, WINDOW, 2)
    offset = windows.permute(1, 0, 4, 5, 2, 3).flatten(2, 3).sub_(centres.unsqueeze(2))  # [3, B, K, H, W]
    squared = (offset[0] * offset[0]).addcmul_(offset[1], offset[1]).addcmul_(offset[2], offset[2])
    features = []
    for radius in radii:
        weight = falloff(squared, radius)
        total, weighted = weight.sum(1), offset * weight
        mean = weighted.sum(2) / total
        covariance = [(weighted[i] * offset[j]).sum(1) / total - mean[i] * mean[j] for i, j in PAIRS]
        features += _features(mean, torch.stack(covariance), total, radius)
    return torch.cat(features).transpose(0, 1)


def block_moments(images: Tensor, radii: tuple[float, ...]) -> Tensor:
    """The same for radii wider than a window, over the whole image.

    A block of pixels is a compact patch of the surface, so all its points can share one weight.
    """
    if in_pieces(images, 8):
        return torch.cat([block_moments(piece, radii) for piece in images.split(8)])
    ones, products = torch.ones_like(images[:, 0]), [images[:, i] * images[:, j] for i, j in PAIRS]
    blocks = F.avg_pool2d(torch.stack([ones, *images.unbind(1), *products], dim=1), BLOCK).flatten(2)
    middles, centres = blocks[:, 1:4], images[:, :, ::2, ::2].flatten(2)  # [B, 3, blocks], [B, 3, P]
    lengths = middles.square().sum(1)[..., None] + centres.square().sum(1)[:, None]
    squared, features = lengths.baddbmm_(middles.mT, centres, alpha=-2), []
    for radius in radii:
        sums = (blocks @ falloff(squared, radius)).transpose(0, 1)  # [10, B, P]
        mean, second = (sums[1:] / sums[0]).split([3, 6])
        covariance = second - torch.stack([mean[i] * mean[j] for i, j in PAIRS])
        features += _features(mean - centres.transpose(0, 1), covariance, 3 * sums[0], radius)
    return torch.cat(features).transpose(0, 1).unflatten(2, (images.shape[2] // 2, -1))


def invariants(moments: Tensor, xyz: Tensor) -> Tensor:
    """What stays of `moments` under mirroring and quarter turns: [B, 4 + INVARIANTS × radii, H, W].

    A small network is slow to learn these products by itself. Only |x| and |y| change, by trading places.
    """
    x, y, z, xx, yy, zz, xy, xz, yz = moments.unflatten(1, (-1, MOMENTS))[:, :, :9].unbind(2)
    reach = (xyz[:, :1].square() + xyz[:, 1:2].square() + 1e-6).sqrt()  # from the up axis
    u, v = (xyz[:, :2] / reach).split(1, dim=1)
    flatness = (xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 3
    volume = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    outward = [x * u + y * v, xx * (u * u) + yy * (v * v) + xy * (2 * u * v), xz * u + yz * v]
    own = [flatness, volume, (x * x + y * y + z * z + 1e-8).sqrt(), (xx - yy).abs(), xy.abs()]
    return torch.cat([2 * reach, 2 * xyz.abs(), *outward, *own], dim=1)
