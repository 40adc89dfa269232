"""ParaNet as its paper describes it: DGCNN, and both MLPs on the global feature repeated for each point."""

from itertools import pairwise

import torch
from torch import nn


class LiteralParaNet(nn.Module):
    def __init__(self, neighbours=20):
        super().__init__()
        self.neighbours = neighbours
        self.edges = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * i, o, 1, bias=False), nn.BatchNorm2d(o), nn.LeakyReLU(0.2))
            for i, o in pairwise((3, 64, 64, 128, 256))
        )
        self.embed = nn.Sequential(nn.Conv1d(512, 512, 1, bias=False), nn.BatchNorm1d(512), nn.LeakyReLU(0.2))
        self.mlps = nn.ModuleList(
            nn.Sequential(
                *[m for i, o in pairwise((512 + d, 256, 128, 64, 2)) for m in (nn.Linear(i, o), nn.ReLU())][
                    :-1
                ]
            )
            for d in (3, 2)
        )

    def forward(self, points):
        """[N, 3] points to [N, 2] places."""
        values, scales = points, []
        for edge in self.edges:
            near = torch.cdist(values.detach(), values.detach()).topk(self.neighbours, largest=False).indices
            centre = values[:, None].expand(-1, self.neighbours, -1)
            pairs = torch.cat([values[near] - centre, centre], dim=2)
            values = edge(pairs[None].permute(0, 3, 1, 2))[0].permute(1, 2, 0).max(dim=1).values
            scales.append(values)
        feature = self.embed(torch.cat(scales, dim=1).T[None])[0].amax(dim=1).expand(len(points), -1)
        for mlp in self.mlps:
            points = mlp(torch.cat([points, feature], dim=1))
        return points.sigmoid()
