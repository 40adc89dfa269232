"""ParaNet's feature extractors: [B, 3, N, 1] points to a [B, 512] global feature."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from pgitool.nets.neighbours import nearest_rows
from pgitool.nets.windows import GlobalMax

FEATURES = 512


class PointNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [(nn.Conv2d(i, o, 1), nn.ReLU(inplace=True)) for i, o in pairwise((3, 64, 128))]
        self.layers = nn.Sequential(*layers[0], *layers[1], GlobalMax(128, FEATURES))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        return self.layers(points)


class EdgeConv(nn.Module):
    """The maximum of W·(neighbour - point, point) over the nearest points in feature space.

    W is linear, so it is applied to the points and not to the edges, of which there are `k` times as many.
    """

    def __init__(self, inputs: int, outputs: int, k: int = 20) -> None:
        super().__init__()
        self.k = k
        self.neighbour, self.centre = nn.Conv2d(inputs, outputs, 1, bias=False), nn.Conv2d(inputs, outputs, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        batch, _, count, _ = features.shape
        places = features[..., 0].mT
        near = nearest_rows(places, places, min(self.k, count))  # [B, N, k]
        near = near + count * torch.arange(batch, device=near.device)[:, None, None]
        values = self.neighbour(features).permute(0, 2, 3, 1).reshape(batch * count, -1)
        most = F.embedding_bag(near.flatten(0, 1), values, mode="max").view(batch, count, 1, -1)
        return F.leaky_relu(most.permute(0, 3, 1, 2) + self.centre(features), 0.2)


class Dgcnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.edges = nn.ModuleList(EdgeConv(i, o) for i, o in pairwise((3, 64, 64, 128, 256)))
        self.maximum = GlobalMax(512, FEATURES)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        scales = [points]
        for edge in self.edges:
            scales.append(edge(scales[-1]))
        return self.maximum(torch.cat(scales[1:], dim=1))


BACKBONES = {"dgcnn": Dgcnn, "pointnet": PointNet}
