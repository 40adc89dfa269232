"""What the default network trains on: patches, and the true distance from its points to their surface."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgitool.geometry.charts import Charts, locate, scatter
from pgitool.geometry.patches import Graph, Patch, lay_out, link_points, subgraph
from pgitool.models.layers.local_frames import height, into
from pgitool.models.pu.upsampler import Sheets, Upsampler
from pgitool.tasks.pu.inputs import draw_input, draw_noise
from pgitool.tasks.pu.sheets import charts_of, read_patches
from pgitool.tasks.pu.truth import Truth

SIDE = 20
INPUT_POINTS = (1100, 3000)  # a whole shape is sampled with between so many points
INNER_LINKS = 9  # a point is trained on if so many of its nearest are in the patch
QUERIES = 600  # a patch
ANCHORS = 60  # of the queries are input points
STAY = 0.45  # weight of reaching the nearest point of the surface, rather than any
STRAY = 1.5  # weight of the squared distance, against rare points far off
DOUBT = 0.3  # weight of knowing its own error
SHEETS = 0.3  # weight of the sheets' own errors


@dataclass(frozen=True)
class Example:
    truth: Truth
    graph: Graph
    patch: Patch
    inner: np.ndarray  # rows of `graph` that the patch's cut does not disturb
    seed: int


def draw_example(truth: Truth, rng: np.random.Generator) -> Example:
    count = min(int(np.exp(rng.uniform(*np.log(INPUT_POINTS)))), truth.most_points)
    points = draw_input(truth.shape, count, rng)
    distances = np.square(points - points[rng.integers(count)]).sum(1)
    points = points[np.argsort(distances)[: SIDE**2 * 3 // 2]]  # the patch, and a margin to measure it in
    whole = link_points(points)
    noise = draw_noise(len(points), rng)
    if noise.any():
        whole = link_points(points + noise * np.median(whole.spacing))
    rows = np.arange(min(SIDE**2, len(points)))
    graph = subgraph(whole, rows)
    inner = np.flatnonzero(whole.links[rows, :INNER_LINKS].max(1) < len(rows))
    return Example(truth, graph, lay_out(graph, SIDE), inner, int(rng.integers(1 << 62)))


def _queries(example: Example, charts: Charts) -> tuple[np.ndarray, np.ndarray]:
    """Points like those that inference asks about: drawn on the network's own sheets, blind to the truth."""
    rng, graph = np.random.default_rng(example.seed), example.graph
    points, parents = scatter(graph, charts, example.inner, np.full(len(example.inner), 3.0))
    # New points go where the gaps are widest, which is also where they stray.
    odds = 0.2 + np.square(points - graph.points[parents]).sum(1) / np.square(graph.spacing[parents])
    rows = rng.choice(len(points), QUERIES - ANCHORS, p=odds / odds.sum())
    anchors = rng.choice(example.inner, ANCHORS)
    points, parents = points[rows], parents[rows]
    shake = (
        rng.normal(size=points.shape) * (graph.spacing[parents] * rng.uniform(0, 0.15, len(rows)))[:, None]
    )
    return np.concatenate([points + shake, graph.points[anchors]]), np.concatenate([parents, anchors])


def sheet_loss(net: Upsampler, examples: Sequence[Example], blend: int) -> tuple[Tensor, Tensor]:
    """The loss, and the mean distance in spacings from the projected queries to the true surfaces."""
    rounds = read_patches(net, [example.patch for example in examples])
    device = rounds[0].spacing.device
    queries, pixels, offsets, units = [], [], [], []
    for number, example in enumerate(examples):
        own = example.patch.pixels + number * SIDE**2
        points, parents = _queries(example, charts_of(rounds[-1], own))
        rows, seen = locate(example.graph, points, parents, blend)
        unit = float(np.median(example.graph.spacing))
        queries.append(points)
        pixels.append(own[rows])
        offsets.append(seen / unit)
        units.append(unit)

    def to_truth(steps: np.ndarray) -> Tensor:
        """From each query to the surface point nearest to where its step ends, [3, Q]."""
        parts = zip(examples, queries, units, np.split(steps, len(examples)), strict=True)
        found = [(one.truth.nearest(at + step * unit) - at) / unit for one, at, unit, step in parts]
        return torch.as_tensor(np.concatenate(found).T.copy(), dtype=torch.float32, device=device)

    near = torch.as_tensor(np.concatenate(pixels, axis=1), device=device)
    offset = torch.as_tensor(np.concatenate(offsets, axis=2), device=device)
    steps, _, doubt = net.project(rounds[-1], near, offset)
    taken = steps.detach().T.cpu().numpy().astype(np.float64)
    direct = to_truth(0 * taken)
    distance = _length(steps - to_truth(taken))
    misfit = torch.stack([_misfit(sheets, near[0], offset[:, 0] + direct) for sheets in rounds]).mean()
    loss = distance + STRAY * distance.square() + STAY * _length(steps - direct)
    known = distance.detach()
    loss = loss + DOUBT * (
        doubt - known + known * (known / doubt).log()
    )  # Poisson deviance: least at the mean
    return loss.mean() + SHEETS * misfit, known.mean()


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(0) + 1e-6).sqrt()


def _misfit(sheets: Sheets, pixels: Tensor, offsets: Tensor) -> Tensor:
    x, y, z = into(sheets.frames[..., pixels], offsets / sheets.spacing[pixels])
    return (height(sheets.heights.index_select(1, pixels), x, y) - z).abs().div(0.3).log1p().mul(0.3).mean()
