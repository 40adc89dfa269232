"""The local shape around every other pixel of a PGI, as weighted moments of the points nearby.

Weights fall with 3D distance, so pixels across a tear in the image count for nothing. A radius gives the
mean offset, the covariance over its trace (which holds the normal and tells sheets from edges and rods), the
spread and the density.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pgitool.models.layers.windows import FAR, PAIRS, falloff, in_pieces

MOMENTS = 11  # features per radius
INVARIANTS, ROTATION_INVARIANTS = 8, 7  # likewise
WINDOW = 7  # pixels per side
WINDOW_VALUES = 101_000  # per coordinate, worked on at once: they stay in a processor's cache


def every(images: Tensor, stride: int) -> Tensor:
    """The middle pixel of each square of `stride`²."""
    first = (stride - 1) // 2
    return images[:, :, first::stride, first::stride]


def _features(mean: Tensor, covariance: Tensor, total: Tensor, radius: float) -> list[Tensor]:
    """From [3, ...] mean offsets, [6, ...] covariances and [...] sums of weights."""
    trace = covariance[:3].sum(0, keepdim=True).clamp(min=0) + 1e-5
    return [mean * (3 / radius), covariance * (3 / trace), trace.sqrt() * (2 / radius), total.log()[None]]


def window_moments(images: Tensor, radii: tuple[float, ...], stride: int = 2, window: int = WINDOW) -> Tensor:
    """Moments of a window around every `stride`-th pixel: [B, 3, M, M] to [B, MOMENTS × radii, H, H].

    H is M / `stride`. A `window`'s density counts as if it had `WINDOW` pixels per side.
    """
    size = max(WINDOW_VALUES // (window * images.shape[2] // stride) ** 2, 1)
    if in_pieces(images, size):
        return torch.cat([window_moments(piece, radii, stride, window) for piece in images.split(size)])
    centres = every(images, stride).transpose(0, 1)  # [3, B, H, W]
    before = window // 2 - (stride - 1) // 2
    padded = F.pad(images, [before, window - 1 - before - (stride - 1) // 2] * 2, value=FAR)
    windows = padded.unfold(2, window, stride).unfold(3, window, stride)
    offset = windows.permute(1, 0, 4, 5, 2, 3).flatten(2, 3).sub_(centres.unsqueeze(2))  # [3, B, K, H, W]
    squared = (offset[0] * offset[0]).addcmul_(offset[1], offset[1]).addcmul_(offset[2], offset[2])
    features = []
    for radius in radii:
        weight = falloff(squared, radius)
        total, weighted = weight.sum(1), offset * weight
        mean = weighted.sum(2) / total
        covariance = [(weighted[i] * offset[j]).sum(1) / total - mean[i] * mean[j] for i, j in PAIRS]
        features += _features(mean, torch.stack(covariance), total * (WINDOW / window) ** 2, radius)
    return torch.cat(features).transpose(0, 1)


def block_moments(images: Tensor, radii: tuple[float, ...], stride: int = 2) -> Tensor:
    """The same for radii wider than a window, over the whole image.

    A block of pixels is a compact patch of the surface, so all its points can share one weight.
    """
    if in_pieces(images, 8):
        return torch.cat([block_moments(piece, radii, stride) for piece in images.split(8)])
    ones, products = torch.ones_like(images[:, 0]), [images[:, i] * images[:, j] for i, j in PAIRS]
    blocks = F.avg_pool2d(torch.stack([ones, *images.unbind(1), *products], dim=1), 2 * stride).flatten(2)
    middles, centres = blocks[:, 1:4], every(images, stride).flatten(2)  # [B, 3, blocks], [B, 3, P]
    lengths = middles.square().sum(1)[..., None] + centres.square().sum(1)[:, None]
    squared, features = lengths.baddbmm_(middles.mT, centres, alpha=-2), []
    for radius in radii:
        sums = (blocks @ falloff(squared, radius)).transpose(0, 1)  # [10, B, P]
        mean, second = (sums[1:] / sums[0]).split([3, 6])
        covariance = second - torch.stack([mean[i] * mean[j] for i, j in PAIRS])
        features += _features(mean - centres.transpose(0, 1), covariance, 3 * sums[0], radius)
    return torch.cat(features).transpose(0, 1).unflatten(2, (images.shape[2] // stride, -1))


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


def rotation_invariants(moments: Tensor, xyz: Tensor) -> Tensor:
    """What stays of `moments` when a shape's axes trade places: [B, 2 + ROTATION_INVARIANTS × radii, H, W].

    All but the least and greatest variance along an axis stay under any rotation.
    """
    mean, covariance, _ = moments.unflatten(1, (-1, MOMENTS)).split([3, 6, 2], dim=2)
    x, y, z = xyz[:, None].unbind(2)
    outer = torch.stack([x * x, y * y, z * z, x * y, x * z, y * z], dim=2)  # [B, 1, 6, H, W]
    squared = outer[:, :, :3].sum(2) + 1e-6
    overall = outer.mean((3, 4), keepdim=True) / squared.mean((2, 3), keepdim=True)[:, :, None]
    radius, variances = squared.sqrt(), covariance[:, :, :3]
    return torch.cat(
        [
            2 * radius,
            3 * _dot(overall, outer) / squared,
            (mean * xyz[:, None]).sum(2) / radius,
            (mean * mean.roll(1, 1)).sum(2),
            _dot(covariance, outer) / squared,
            _dot(covariance, covariance.roll(1, 1)) / 3,
            _dot(covariance, overall),
            variances.amax(2),
            variances.amin(2),
        ],
        dim=1,
    )


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of symmetric matrices, given as the six `PAIRS` along axis 2."""
    products = first * second
    return products.sum(2) + products[:, :, 3:].sum(2)
