"""Spreading new points evenly between fixed ones.

Every point has a parent, the nearest point of a graph, and looks for others only among the children of that
parent's links. So the cost is linear, however uneven the density. Only across the very widest gaps of a
random sample do two points miss each other.
"""

import heapq

import numpy as np

from pgitool.geometry.charts import EVENNESS, insert_nearest
from pgitool.geometry.jit import kernel
from pgitool.geometry.patches import Graph, smoothed
from pgitool.geometry.vectors import Vector, dot, minus, moved, put, row, squared_distance

CHANCE = 1.5  # spacings within this factor of the usual one are put down to chance, and evened out
LEASH = (2.1, 0.85)  # spacings that a point may be from its parent, in a random sample and in an even one
RIVALS = 10  # neighbours that may push a point
SIGHT = 1.9  # gaps; how far off they may be
PUSH_RANGE = 1.3  # gaps
PUSH = 0.55  # share of the overlap that a step removes


def target_gaps(graph: Graph, total: int) -> np.ndarray:
    """The spacing wanted near each point for `total` points: one value, but for real changes of density."""
    logs = np.log(smoothed(graph.spacing, graph.links, 1))
    logs -= np.median(logs)
    gaps = np.exp(logs - np.clip(logs, -np.log(CHANCE), np.log(CHANCE)))
    return gaps * np.sqrt(np.square(graph.spacing / gaps).sum() / total)


def fill_gaps(
    graph: Graph,
    gaps: np.ndarray,
    fixed: np.ndarray,
    candidates: np.ndarray,
    parents: np.ndarray,
    count: int,
) -> np.ndarray:
    """Rows of `count` candidates, each in turn the farthest, in `gaps`, from `fixed` and from those so far.

    `fixed` holds one point for each point of the graph.
    """
    order, starts = _families(parents, len(gaps))
    return order[_fill(graph.links, gaps, fixed, candidates[order], starts, count)]


def fill_between(graph: Graph, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The graph's points, then more on flat triangles of neighbours, up to `total`; and each one's parent."""
    count = len(graph.points)
    parents = np.arange(count, dtype=np.int32).repeat(8 * total // count)
    weights = np.random.default_rng(0).dirichlet(np.ones(3), len(parents))
    candidates = np.einsum("ck,ckd->cd", weights, graph.points[graph.links[parents, :3]])
    picks = fill_gaps(graph, np.ones(count), graph.points, candidates, parents, total - count)
    return np.concatenate([graph.points, candidates[picks]]), np.append(graph.links[:, 0], parents[picks])


def relax(
    graph: Graph,
    gaps: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    parents: np.ndarray,
    first: int,
    steps: int,
) -> None:
    """Let the `points` from row `first` on slide apart in their tangent planes, in place.

    In an even sample a wide gap is more likely a hole or a border than chance, so none may go far into one.
    """
    order, starts = _families(parents, len(gaps))
    rivals = _rivals(graph.points, graph.links, gaps, points, order, starts, first)
    _push(points, normals, gaps[parents[first:]], rivals, steps)
    leashes = np.interp(graph.evenness, EVENNESS, LEASH) * graph.spacing
    _rein_in(points[first:], parents[first:], graph.points, leashes)


@kernel
def _families(parents: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows sorted by parent, and where each parent's run starts."""
    starts, order = np.zeros(count + 1, np.int64), np.empty(len(parents), np.int32)
    for parent in parents:
        starts[parent] += 1
    starts = np.cumsum(starts)
    for i in range(len(parents)):
        starts[parents[i]] -= 1
        order[starts[parents[i]]] = i
    return order, starts


@kernel
def _radii(centres: np.ndarray, points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """How far from its centre each family reaches, for `points` sorted by family."""
    radii = np.zeros(len(centres))
    for family in range(len(centres)):
        for i in range(starts[family], starts[family + 1]):
            radii[family] = max(radii[family], squared_distance(row(points, i), row(centres, family)))
    return np.sqrt(radii)


@kernel
def _fill(
    links: np.ndarray,
    gaps: np.ndarray,
    fixed: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    count: int,
) -> np.ndarray:
    room = np.full(len(candidates), np.inf)  # squared distance to the nearest point taken
    radii = _radii(fixed, candidates, starts)

    def take(point: Vector, parent: int) -> None:
        for link in range(links.shape[1]):
            family = links[parent, link]
            # From further off, it is nearer to none of the family than their own fixed point is.
            if squared_distance(point, row(fixed, family)) <= 4 * radii[family] ** 2:
                for c in range(np.uint64(starts[family]), np.uint64(starts[family + 1])):
                    room[c] = min(room[c], squared_distance(row(candidates, c), point))

    for i in range(len(fixed)):
        take(row(fixed, i), i)
    heap = [(-np.inf, i) for i in range(len(fixed)) if starts[i] < starts[i + 1]]
    picks, found = np.empty(count, np.int64), 0
    while found < count:
        known, family = heap[0]
        own = room[starts[family] : starts[family + 1]]
        best = starts[family] + np.argmax(own)
        now = -room[best] / gaps[family] ** 2
        if now <= known:  # room only shrinks, so an entry that is still true is the best of all
            picks[found], room[best] = best, -np.inf
            found += 1
            take(row(candidates, best), family)
            now = -own.max() / gaps[family] ** 2
        heapq.heapreplace(heap, (now, family))
    return picks


@kernel
def _rivals(
    centres: np.ndarray,
    links: np.ndarray,
    gaps: np.ndarray,
    points: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    first: int,
) -> np.ndarray:
    points = points[order]
    radii = _radii(centres, points, starts)
    rivals, nearest = np.full((len(points) - first, RIVALS), -1, np.int32), np.empty(RIVALS)
    found = np.empty(RIVALS, np.int32)
    for family in range(len(centres)):
        sight = SIGHT * gaps[family]
        for at in range(starts[family], starts[family + 1]):
            i = order[at]
            if i < first:
                continue
            point = row(points, at)
            nearest[:], found[:] = sight**2, -1
            for link in range(links.shape[1]):
                other = links[family, link]
                too_far = squared_distance(point, row(centres, other)) > (sight + radii[other]) ** 2
                if too_far or (link and other == family):
                    continue
                for near in range(starts[other], starts[other + 1]):
                    gap = squared_distance(point, row(points, near))
                    if gap < nearest[RIVALS - 1] and near != at:
                        insert_nearest(nearest, found, gap, order[near])
            for k in range(RIVALS):
                rivals[i - first, k] = found[k]
    return rivals


@kernel
def _push(
    points: np.ndarray,
    normals: np.ndarray,
    gaps: np.ndarray,
    rivals: np.ndarray,
    steps: int,
) -> None:
    first = len(points) - len(rivals)
    for _ in range(steps):
        for i in range(len(rivals)):
            point, normal, force = row(points, first + i), row(normals, i), (0.0, 0.0, 0.0)
            reach = PUSH_RANGE * gaps[i]
            for k in range(RIVALS):
                if rivals[i, k] < 0:
                    break
                offset = minus(point, row(points, rivals[i, k]))
                if 0 < dot(offset, offset) < reach * reach:
                    force = moved(force, offset, reach / np.sqrt(dot(offset, offset)) - 1)
            put(points, first + i, moved(point, moved(force, normal, -dot(force, normal)), PUSH))


@kernel
def _rein_in(points: np.ndarray, parents: np.ndarray, centres: np.ndarray, leashes: np.ndarray) -> None:
    for i in range(len(points)):
        parent = parents[i]
        offset = minus(row(points, i), row(centres, parent))
        length = np.sqrt(dot(offset, offset))
        if length > leashes[parent]:
            put(points, i, moved(row(centres, parent), offset, leashes[parent] / length))
