"""The default upsampling network: it reads a surface off a patch's image and moves any point onto it.

`forward` gives each pixel a frame, a curved sheet and a code. The sheets are least-squares fits whose weights
the network chooses, so smooth surfaces are right from the first step and training is spent on creases, thin
walls, borders and noise. `project` blends and corrects the sheets around a query point. Everything is
measured in local frames and in units of the local spacing.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgitool.models.layers.local_frames import (
    fit_sheets,
    frames_about,
    gathered,
    height,
    into,
    out_of,
    plane_normals,
    side_of,
    unit,
)

ROUGH, FINE = 4, 7  # the numbers of sheets that `project` is trained to blend
FARTHEST = 6.0  # spacings; a neighbour beyond is seen at this distance


class Sheets(NamedTuple):
    """What the network has read, for P pixels."""

    frames: Tensor  # [3 axes, 3, P]
    heights: Tensor  # [6, P], in units of `spacing`
    spacing: Tensor  # [P]
    relief: (
        Tensor  # [P], how far from flat the neighbours are; corrections scale with it, so planes stay flat
    )
    codes: Tensor  # [P, C]


class Projected(NamedTuple):
    steps: Tensor  # [3, Q], in the units of the offsets
    normals: Tensor  # [3, Q], unoriented
    doubt: Tensor  # [Q], how far from the true surface the step is expected to end, in spacings


def _magnified(lengths: Tensor) -> Tensor:
    """Spread the small distances that matter here over (-2, 2)."""
    return 2 * lengths / (lengths.abs() + 0.15)


def _limited(offsets: Tensor) -> Tensor:
    return offsets * (FARTHEST * offsets.square().sum(0).rsqrt()).clamp_(max=1)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _largest(edges: Tensor) -> Tensor:
    """The maximum of [K, P, C] over K; found by pooling, because `amax` has a slow gradient."""
    if not edges.requires_grad:
        return edges.amax(0)
    _, places = F.max_pool2d_with_indices(edges.detach()[None].permute(0, 3, 1, 2), (len(edges), 1))
    return edges.gather(0, places[0].permute(1, 2, 0) // edges.shape[1])[0]


def _look(
    offsets: Tensor, links: Tensor, normals: Tensor, misfit: Tensor, lift: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """New frames about `normals`, the neighbours in them, and [14, K, P] measures of each neighbour.

    `misfit` is how far a neighbour lies above the pixel's last sheet; `lift`, that sheet above the pixel.
    """
    others = gathered(normals, links)
    frames = frames_about(normals, offsets, others)
    local, turned = into(frames[:, :, None], offsets), into(frames[:, :, None], others)
    flipped = side_of((frames[2] * normals).sum(0))
    facing = side_of(turned[2])
    turned = turned * facing
    bend = (turned * local).sum(0) + local[2]  # zero if both points and normals are on one circular arc
    lengths = _magnified(torch.stack([misfit * flipped, bend, 2 * lift[links] * facing, local[2]]))
    distance = local.square().sum(0, keepdim=True).sqrt()
    seen = [local, distance, lengths, lengths[:2].abs(), 2 * turned, (0.5 * facing * flipped[links])[None]]
    return frames, local, torch.cat(seen)


class Round(nn.Module):
    """Each pixel looks at its neighbours, updates its features and fits its sheet again."""

    def __init__(self, width: int, edge: int) -> None:
        super().__init__()
        self.geometry = nn.Linear(14, edge, bias=False)
        self.ends = nn.Linear(width, 2 * edge)
        self.edge = nn.Linear(edge, edge)
        self.update = nn.Sequential(
            nn.Linear(width + edge, 2 * width), nn.ReLU(True), nn.Linear(2 * width, width)
        )
        self.norm = nn.LayerNorm(width)
        self.head = _zeroed(nn.Linear(width, edge + 12))

    def forward(
        self, features: Tensor, links: Tensor, seen: Tensor, local: Tensor, relief: Tensor
    ) -> tuple[Tensor, Tensor]:
        own, other = self.ends(features).chunk(2, 1)
        edges = other.contiguous().index_select(0, links.ravel())
        edges = edges.addmm_(seen.flatten(1).T, self.geometry.weight.T)
        edges = (edges.view(*links.shape, -1) + own).relu_()
        edges = self.edge(edges.flatten(0, 1)).relu_().view_as(edges)  # [K, P, edge]
        features = self.norm(features + self.update(torch.cat([features, _largest(edges)], 1)))
        stiffness, correction, wanted = self.head(features).split([6, 6, edges.shape[2]], 1)
        trust = (edges * wanted).sum(2) - 1.2 * local.square().sum(0)
        stiffness = 1e-5 + 2e-3 * stiffness.clamp(max=8).exp() * (torch.arange(6, device=local.device) > 0)
        return features, fit_sheets(local, trust.softmax(0), stiffness) + 0.1 * relief * correction.T


class Upsampler(nn.Module):
    def __init__(
        self, width: int = 80, edge: int = 32, code: int = 40, rounds: int = 3, links: int = 22
    ) -> None:
        super().__init__()
        self.width, self.links = width, links
        self.rounds = nn.ModuleList(Round(width, edge) for _ in range(rounds))
        self.context = nn.Sequential(
            nn.AvgPool2d(4, ceil_mode=True),
            nn.Conv2d(width, width // 2, 3, padding=1, padding_mode="replicate"),
            nn.ReLU(True),
            nn.Conv2d(width // 2, width, 1),
        )
        self.code = nn.Linear(width, code)
        self.geometry = nn.Linear(16, code, bias=False)
        self.shared = nn.Sequential(nn.Linear(code, code), nn.ReLU(True), nn.Linear(code, code))
        self.mix = nn.Linear(code, code, bias=False)
        self.head = _zeroed(nn.Linear(code, 5))

    def forward(self, image: Tensor, links: Tensor, spacing: Tensor) -> list[Sheets]:
        """Read [B, M, M, 3] images, given each pixel's nearest pixels [B, M², K] and spacing [B, M²].

        Returns the sheets of every round, over all B × M² pixels; the last are the best.
        """
        count, side = image.shape[:2]
        first = torch.arange(count, device=links.device)[:, None, None] * side**2
        links = (links[..., : self.links] + first).flatten(0, 1).T.contiguous()  # [K, P]
        points, spacing = image.reshape(-1, 3).T.contiguous(), spacing.ravel()
        offsets = _limited((gathered(points, links) - points[:, None]) / spacing)  # [3, K, P]
        normals = plane_normals(offsets)
        misfit, lift = (offsets * normals[:, None]).sum(0), torch.zeros_like(spacing)
        relief = misfit.square().mean(0).sqrt().mul(8).tanh()
        features = image.new_zeros(len(spacing), self.width)
        read = []
        for number, layer in enumerate(self.rounds):
            frames, local, seen = _look(offsets, links, normals, misfit, lift)
            features, heights = layer(features, links, seen, local, relief)
            if number == min(1, len(self.rounds) - 2):  # the image carries what is slow to change: the noise
                wide = self.context(features.view(count, side, side, -1).permute(0, 3, 1, 2))
                features = features + F.interpolate(wide, (side, side)).permute(0, 2, 3, 1).flatten(0, 2)
            read.append(Sheets(frames, heights, spacing, relief, features))
            heights = heights.detach()
            misfit, lift = local[2] - height(heights, local[0], local[1]), heights[0]
            normals = unit(frames[2] - heights[1] * frames[0] - heights[2] * frames[1])
        return [*read[:-1], read[-1]._replace(codes=self.code(features))]

    def project(self, sheets: Sheets, pixels: Tensor, offsets: Tensor) -> Projected:
        """Move Q points onto the surface, each given as [3, J, Q] `offsets` from its J nearest `pixels`."""
        frames = gathered(sheets.frames.flatten(0, 1), pixels).unflatten(0, (3, 3))
        spacing, relief = gathered(torch.stack([sheets.spacing, sheets.relief]), pixels)
        heights = gathered(sheets.heights, pixels)
        offsets = _limited(offsets / spacing)
        x, y, z = into(frames, offsets)
        _, cx, cy, cxx, cxy, cyy = heights.detach()
        slope = torch.stack(
            [-(cx + 2 * cxx * x + cxy * y), -(cy + cxy * x + 2 * cyy * y), torch.ones_like(x)]
        )
        slope = unit(slope)
        drop = ((height(heights, x, y) - z) * slope[2]).clamp(-2, 2)
        normals = out_of(frames, slope)
        with torch.no_grad():
            distance = x * x + y * y + z * z
            prior = (-2 * distance).softmax(0)
            aligned = normals * side_of((normals * normals[:, :1]).sum(0))
            step = into(frames, (normals * (drop * prior)).sum(1, keepdim=True))
            centre = into(frames, (offsets * (-0.5 * distance).softmax(0)).sum(1, keepdim=True))
            mean = into(frames, (aligned * prior).sum(1, keepdim=True))
            gaps = _magnified(torch.stack([drop, step[2] - drop, step[0], step[1]]))
            place = torch.stack([x, y, z, distance.sqrt(), 3 * prior, gaps[1].abs()])
            seen = torch.cat([place, gaps, 2 * centre, 2 * mean * side_of(mean[2])])
        edges = sheets.codes.index_select(0, pixels.ravel())
        edges = edges.addmm_(seen.flatten(1).T, self.geometry.weight.T).relu_()
        shared = self.shared(edges.view(*pixels.shape, -1).sum(0) / 5)
        edges = (self.mix(edges).view(*pixels.shape, -1) + shared).relu_()
        said = torch.addmm(self.head.bias[:, None], self.head.weight, edges.flatten(0, 1).T)
        trust, u, v, w, doubt = said.view(-1, *pixels.shape)
        weights = (2 * trust - 2 * distance).softmax(0)
        steps = out_of(frames, slope * (drop + 0.2 * relief * w) + 0.3 * torch.stack([u, v, 0 * w]))
        normals, doubt = unit((aligned * weights.detach()).sum(1)), (doubt * weights.detach()).sum(0)
        return Projected((steps * (weights * spacing)).sum(1), normals, (2 * doubt - 3.5).clamp(max=1).exp())
