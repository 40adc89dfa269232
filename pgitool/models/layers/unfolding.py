"""ParaNet's surface embedding (Eq. 1) and repulsion loss (Eqs. 2 and 3), for shapes with their own weights.

For one shape the global feature is a constant, so its columns of each first layer fold into that layer's
bias. What is left of the two MLPs is {3, 256, 128, 64, 2} and {2, 256, 128, 64, 2}.
"""

import torch

from pgitool.models.layers.neighbours import nearest_other_rows

WIDTHS = (256, 128, 64, 2)

Layer = tuple[torch.Tensor, torch.Tensor]  # [B, inputs, outputs] weights, [B, 1, outputs] biases


def unfold(points: torch.Tensor, mlps: list[list[Layer]]) -> torch.Tensor:
    """[B, N, 3] points to [B, N, 2] places in the unit square."""
    values = points
    for mlp in mlps:
        for depth, (weight, bias) in enumerate(mlp):
            values = torch.baddbmm(bias, values.relu_() if depth else values, weight)
    return values.sigmoid()


def repulsion(embedding: torch.Tensor, resolution: int) -> torch.Tensor:
    """The [B] losses of [B, N, 2] embeddings."""
    other = embedding.gather(1, nearest_other_rows(embedding).unsqueeze(2).expand_as(embedding))
    distance = torch.linalg.vector_norm(embedding - other, dim=2)
    return -(distance - 1 / (resolution - 1)).clamp(max=0).log1p().mean(dim=1)
