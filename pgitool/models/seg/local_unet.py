"""The default segmenter: a U-Net of local blocks on three slices of a PGI, with attention at the coarsest."""

import torch
from torch import Tensor, nn

from pgitool.models.layers.axes import OwnAxes
from pgitool.models.layers.local import LocalBlock, neighbour_max, window_neighbours
from pgitool.models.layers.windows import PAIRS, as_image, first_pixels
from pgitool.models.seg.window_unet import (
    DESCRIPTORS,
    RADII,
    Attention,
    dense,
    describe_wide,
    nearest_coarse,
    point_features,
)

SMALLEST_SIDE = 12  # the coarsest level needs 3² pixels to hold a pixel's neighbours
MOST_KEYS = 16  # per side of the slice that attention looks at, so that its cost is linear in the pixels
LOCAL_FEATURES = 15


@torch.no_grad()
def describe_neighbours(pixels: Tensor, neighbours: Tensor) -> Tensor:
    """For [R, 6] points and normals, [R, LOCAL_FEATURES] moments of their neighbours."""
    own = pixels.T.contiguous()
    near = own[:, neighbours.T]  # [6, K, R]
    offsets, normal = near[:3] - own[:3, None], own[3:]
    mean = offsets.mean(dim=1)
    second = torch.stack([(offsets[i] * offsets[j]).mean(dim=0) for i, j in PAIRS])
    trace = second[:3].sum(dim=0) + 1e-7
    mean, second = mean * trace.rsqrt(), second / trace
    flatness = second[:3].square().sum(dim=0) + 2 * second[3:].square().sum(dim=0)
    length = mean.square().sum(dim=0).sqrt()  # `norm` takes ten times as long
    agreement = (near[3:] * normal[:, None]).sum(dim=0)
    invariants = trace.log(), flatness, length, (mean * normal).sum(dim=0), agreement.mean(dim=0)
    return torch.cat([mean, second, torch.stack([*invariants, agreement.amin(dim=0)])]).T


class Level(nn.Module):
    """Its input, and where each pixel's neighbours lie, through some local blocks."""

    def __init__(self, inputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.offsets = nn.Linear(6, width // 2, bias=False)
        self.norm = nn.BatchNorm1d(8 + LOCAL_FEATURES + width // 2)
        self.enter = dense(inputs + 8 + LOCAL_FEATURES + width // 2, width)
        self.blocks = nn.ModuleList(LocalBlock(width) for _ in range(blocks))

    def forward(self, image: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The features of the [B, 6, M, M] `image`, and its pixels' neighbours."""
        with torch.autocast(image.device.type, enabled=False):  # offsets are small differences
            pixels, neighbours = image.flatten(2).mT.flatten(0, 1), window_neighbours(image[:, :3])
            reach = neighbour_max(self.offsets(pixels), neighbours)
            local = self.norm(
                torch.cat([point_features(pixels), describe_neighbours(pixels, neighbours), reach], dim=1)
            )
        features = self.enter(torch.cat([local, *inputs], dim=1))
        for block in self.blocks:
            features = block(features, neighbours)
        return features, neighbours


class Up(nn.Module):
    """Each pixel adds the features of its nearest coarse pixel to its own, and passes a local block."""

    def __init__(self, coarse: int, width: int) -> None:
        super().__init__()
        self.project, self.block = nn.Linear(coarse, width), LocalBlock(width)

    def forward(self, coarse: Tensor, image: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
        above = self.project(coarse).index_select(0, nearest_coarse(image[:, :3]))
        return self.block(features + above, neighbours)


class LocalUnet(nn.Module):
    """`extras` are further channels of the points, after their normals. For `align`, see `OwnAxes`."""

    def __init__(
        self, categories: int, widths: list[int], blocks: list[int], extras: int = 0, align: bool = False
    ) -> None:
        super().__init__()
        self.axes = OwnAxes(keep_up=False) if align else None
        fine, middle, deep = widths
        self.outputs, wide = fine, DESCRIPTORS * len(RADII)
        self.category, self.wide_norm = nn.Embedding(categories, 32), nn.BatchNorm1d(wide)
        inputs = extras, fine + wide + 32, middle + 32
        self.levels = nn.ModuleList(map(Level, inputs, widths, blocks))
        self.attention = nn.ModuleList(Attention(deep) for _ in range(2))
        self.ups = nn.ModuleList([Up(deep, middle), Up(middle, fine)])
        self.last = nn.Sequential(nn.BatchNorm1d(fine), nn.ReLU(inplace=True))

    def forward(self, points: Tensor, counts: Tensor, index: Tensor, category: Tensor) -> Tensor:
        index = roomy(index)
        batch, side = index.shape[:2]
        whole = as_image(points, index)
        with torch.autocast(points.device.type, enabled=False):
            image = self.axes.align(whole[:, :6]) if self.axes else whole[:, :6]
            wide = self.wide_norm(describe_wide(image).flatten(0, 1))
        half, quarter = image[:, :, ::2, ::2], image[:, :, ::4, ::4]

        def coarser(level: tuple[Tensor, Tensor], side: int) -> list[Tensor]:
            """The maximum around every other pixel, and the category."""
            pooled = (level[0] + neighbour_max(*level)).unflatten(0, (batch, side, side))
            told = self.category(category)[:, None].expand(-1, side**2 // 4, -1)
            return [pooled[:, ::2, ::2].flatten(0, 2), told.flatten(0, 1)]

        fine = self.levels[0](image, whole[:, 6:].flatten(2).mT.flatten(0, 1))
        middle = self.levels[1](half, *coarser(fine, side), wide)
        tokens = self.levels[2](quarter, *coarser(middle, side // 2))[0].unflatten(0, (batch, -1))

        step = -(-side // (4 * MOST_KEYS))
        keys = (
            torch.arange(tokens.shape[1], device=index.device).view(side // 4, -1)[::step, ::step].flatten()
        )
        places = quarter[:, :3].flatten(2).mT
        distance = torch.cdist(places, places[:, keys])
        for block in self.attention:
            tokens = block(tokens, distance, keys if step > 1 else None)
        pixels = self.last(self.ups[1](self.ups[0](tokens.flatten(0, 1), half, *middle), image, *fine))
        return at_points(pixels, index, points.shape[2])


def roomy(index: Tensor) -> Tensor:
    """[B, M, M] layouts, enlarged to a side that can be halved twice."""
    side = max(-(-index.shape[1] // 4) * 4, SMALLEST_SIDE)
    enlarge = torch.arange(side, device=index.device) * index.shape[1] // side
    return index[:, enlarge[:, None], enlarge]


def at_points(pixels: Tensor, index: Tensor, count: int) -> Tensor:
    """The [B × M², C] features of pixels as [B, count, C], of each point's first."""
    first = first_pixels(index.flatten(1), count)
    first = first + torch.arange(index.shape[0], device=index.device)[:, None] * index.shape[1] ** 2
    return pixels.index_select(0, first.flatten()).unflatten(0, first.shape)
