"""ParaNet's surface embedding (Eq. 1) for shapes with their own weights, and the losses of an embedding.

For one shape the global feature is a constant, so its columns of each first layer fold into that layer's
bias. What is left of the two MLPs is {3, 256, 128, 64, 2} and {2, 256, 128, 64, 2}.
"""

import math

import torch

from pgitool.geometry.layout import smallest_side
from pgitool.geometry.resampling import pixel_places
from pgitool.models.layers.neighbours import nearest_other_rows

WIDTHS = (256, 128, 64, 2)
SLICES = 8  # directions, along which an embedding is compared with a grid

Layer = tuple[torch.Tensor, torch.Tensor]  # [B, inputs, outputs] weights, [B, 1, outputs] biases


def unfold(points: torch.Tensor, mlps: list[list[Layer]]) -> torch.Tensor:
    """[B, N, 3] points to [B, N, 2] places in the unit square."""
    values = points
    for mlp in mlps:
        for depth, (weight, bias) in enumerate(mlp):
            values = torch.baddbmm(bias, values.relu_() if depth else values, weight)
    return values.sigmoid()


def pixels_like(embedding: torch.Tensor, side: int) -> torch.Tensor:
    """The [B, side², 2] places of the pixels, for [B, N, 2] embeddings."""
    return torch.from_numpy(pixel_places(side)).to(embedding).expand(len(embedding), -1, -1)


def repulsion(embedding: torch.Tensor, resolution: int) -> torch.Tensor:
    """Eqs. 2 and 3: the [B] losses of [B, N, 2] embeddings."""
    other = embedding.gather(1, nearest_other_rows(embedding).unsqueeze(2).expand_as(embedding))
    distance = torch.linalg.vector_norm(embedding - other, dim=2)
    return -(distance - 1 / (resolution - 1)).clamp(max=0).log1p().mean(dim=1)


def roughness(embedding: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """For each of [B, N, 3] `points`, the log of how far apart those are that are embedded side by side.

    The weights have a heavy tail, so that sheets which overlap push each other aside from afar.
    """
    count, squares = embedding.shape[1], embedding.square().sum(dim=2)
    apart = torch.baddbmm(squares[:, :, None] + squares[:, None], embedding, embedding.mT, alpha=-2)
    weights = (1 + count * apart).reciprocal().square()  # a point's own is 1
    nearby = (weights * torch.cdist(points, points)).sum(dim=2) / (weights.sum(dim=2) - 0.999)
    return (nearby.mean(dim=1) + 1e-6).log()


def unevenness(embedding: torch.Tensor) -> torch.Tensor:
    """The [B] squared sliced Wasserstein distances to a full grid, in spacings of that grid."""
    count, side = embedding.shape[1], smallest_side(embedding.shape[1])
    line = (torch.arange(side, device=embedding.device) + 0.5) / side
    angles = (torch.arange(SLICES, device=embedding.device) + torch.rand(())) * math.pi / SLICES
    directions = torch.stack([angles.cos(), angles.sin()])
    even = (torch.cartesian_prod(line, line) @ directions).T.sort().values
    even = even[:, torch.arange(count, device=embedding.device) * side**2 // count]
    return count * ((embedding @ directions).mT.sort().values - even).square().mean(dim=(1, 2))
