"""The network of `encode --mode descriptor`: a PGI to a unit vector that ignores pose, mirroring and scale.

It sees nothing but invariants, so it needs neither a canonical pose nor a whole shape to find one from.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgitool.geometry.layout import grid_layout
from pgitool.geometry.poisson import poisson_select
from pgitool.models.layers.invariants import PAIR_FEATURES, PIXEL_FEATURES, Invariants, anchors

SIDE = 32  # of its images
HEADS = 4
TILT = np.array([[2, 3, 6], [3, -6, 2], [6, 2, -3]]) / 7  # any rotation that is far from the axes


def descriptor_image(points: np.ndarray) -> np.ndarray:
    """The network's [4, SIDE, SIDE] input, for [P, 3] points of any number."""
    if len(points) > SIDE**2:
        points = points[poisson_select(points, SIDE**2)]
    index = grid_layout(_own_pose(points), SIDE)
    weights = 1 / np.bincount(index.ravel())[index]
    return np.concatenate([points.T[:, index], weights[None]], dtype=np.float32)


def _own_pose(points: np.ndarray) -> np.ndarray:
    """So that a turned copy gets the same layout. Without `TILT`, rounding would pick the layout's signs."""
    centred = points - points.mean(axis=0, dtype=np.float64)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1]
    return np.copysign(1, (along * along * along).sum(axis=0)) * along @ TILT


class Linear(nn.Linear):
    """On a CPU it infers as a 1×1 convolution of oneDNN, which is several times faster on narrow layers."""

    def forward(self, values: Tensor) -> Tensor:
        if self.training or not values.is_cpu or not torch.backends.mkldnn.is_available():
            return super().forward(values)
        image = values.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        image = torch.mkldnn_convolution(
            image, self.weight[..., None, None], self.bias, (0, 0), (1, 1), (1, 1), 1
        )
        return image.permute(0, 2, 3, 1).reshape(*values.shape[:-1], -1)


class PairStem(nn.Module):
    """Each anchor's view of the whole image: an edge convolution over all pixels, with pair invariants."""

    def __init__(self, width: int, pair_width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(PIXEL_FEATURES, affine=False)
        self.pixel = nn.Sequential(Linear(PIXEL_FEATURES, 96), nn.ReLU(), Linear(96, 96), nn.ReLU())
        self.start, self.end = Linear(96, pair_width), Linear(96, pair_width, bias=False)
        self.pair = Linear(PAIR_FEATURES, pair_width, bias=False)
        self.edge = Linear(pair_width, 2 * pair_width, bias=False)
        self.merge = Linear(2 * 96 + 3 * pair_width, width)

    def forward(self, pixels: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns [B, A, width] features of the anchors, and [B, A, A, pair_width] of their pairs."""
        pixels = self.pixel(self.norm(pixels.flatten(0, 1)).view(pixels.shape))
        own, side = anchors(pixels), round(pixels.shape[1] ** 0.5) // 2
        block = pixels.unflatten(1, (side, 2, side, 2)).amax((2, 4)).flatten(1, 2)
        edges = self.pair(pairs).add_(self.start(own)[:, :, None]).add_(self.end(pixels)[:, None]).relu_()
        between = anchors(edges, 2)
        pooled = [own, block, self.edge(edges).amax(2), 2 * between.mean(2)]
        return self.merge(torch.cat(pooled, dim=2)).float(), between


class PairAttention(nn.Module):
    """A transformer block whose attention is biased by the pairs' features, and also gathers them."""

    def __init__(self, width: int, pair_width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), Linear(width, 3 * width, bias=False))
        self.output = Linear(width + HEADS * pair_width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), Linear(width, 2 * width), nn.GELU(), Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, pairs: Tensor, bias: Tensor) -> Tensor:
        query, key, value = self.attend(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        shares = (query @ key.mT * key.shape[3] ** -0.5 + bias).softmax(3)  # [B, HEADS, A, A]
        gathered = [(shares @ value).transpose(1, 2), shares.transpose(1, 2) @ pairs]
        tokens = tokens + self.output(torch.cat(gathered, dim=3).flatten(2))
        return tokens + self.mlp(tokens)


class Descriptor(nn.Module):
    """[B, 4, SIDE, SIDE] images to [B, outputs] unit vectors.

    The first `coarse` numbers of the head are trained to say what kind of shape it is, and all together which
    one. `whitening`, fitted after training, then damps the directions in which scans of one shape differ.
    """

    def __init__(self, width: int, pair_width: int, depth: int, outputs: int, coarse: int) -> None:
        super().__init__()
        self.parts = [coarse, outputs - coarse]
        self.invariants, self.stem = Invariants(), PairStem(width, pair_width)
        self.bias = Linear(pair_width, depth * HEADS, bias=False)
        self.blocks = nn.ModuleList(PairAttention(width, pair_width) for _ in range(depth))
        self.norm, self.widen = nn.LayerNorm(width), Linear(width, 2 * width, bias=False)
        self.hidden = nn.Sequential(nn.BatchNorm1d(3 * width), Linear(3 * width, 3 * width), nn.GELU())
        self.head = nn.Sequential(
            Linear(3 * width, outputs, bias=False), nn.BatchNorm1d(outputs, affine=False)
        )
        self.whitening: Tensor
        self.register_buffer("whitening", torch.eye(outputs))

    def forward(self, images: Tensor) -> Tensor:
        tokens, pairs = self.stem(*self.invariants(images))
        biases = self.bias(pairs).permute(0, 3, 1, 2).split(HEADS, dim=1)
        for block, bias in zip(self.blocks, biases, strict=True):
            tokens = block(tokens, pairs, bias)
        tokens = self.norm(tokens)
        vectors = self.head(self.hidden(torch.cat([self.widen(tokens).amax(1), tokens.mean(1)], dim=1)))
        parts = [F.normalize(part, dim=1) for part in vectors.float().split(self.parts, dim=1)]
        vectors = torch.cat(parts, dim=1)
        return F.normalize(vectors if self.training else vectors @ self.whitening, dim=1)
