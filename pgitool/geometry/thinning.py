"""Thinning a cloud whose points see only their own scan line or their own repeats, and so no surface."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from pgitool.geometry.neighbours import nearest_other
from pgitool.geometry.patches import LINKS, Graph, link_points
from pgitool.geometry.poisson import poisson_select

PROBES = 256  # neighbourhoods that are looked at
NARROW = 0.01  # a neighbourhood's second variance ÷ its first, below which it is a line
EVEN = 0.6  # the evenness of lines that are about three times as far apart as their points
JUMP = 10  # a clump is at least this many times smaller than its distance from the next
LARGEST_CLUMP = 256  # points, on average; larger groups are separate objects


def surface_rows(graph: Graph) -> np.ndarray | None:
    """Rising rows whose neighbourhoods are two-dimensional; None if the graph's own are, or none would be."""
    if len(graph.points) < 2 * LINKS:
        return None
    rows = _one_of_each_clump(graph)
    return _across_lines(graph) if rows is None else rows


def _one_of_each_clump(graph: Graph) -> np.ndarray | None:
    points, count = graph.points, len(graph.points)
    probes = _probes(graph)
    lengths = np.linalg.norm(probes[:, 1:] - probes[:, :1], axis=2)
    jumps = lengths[:, 1:] / lengths[:, :-1]
    # Neighbours that come before a jump are repeats. With no jump, a clump may still hold all of the links.
    inside = int(np.median(np.where(jumps.max(1) > JUMP, jumps.argmax(1) + 1, LINKS // 2)))
    links = graph.links[:, 1 : inside + 1]
    if inside < LINKS // 2:  # clumps differ in size, and a small one's links must not tie it to the next
        limit = JUMP**0.5 * np.median(lengths[:, inside - 1])
        near = [np.linalg.norm(points[column] - points, axis=1) < limit for column in links.T]
        links = np.where(np.transpose(near), links, graph.links[:, :1])
    table = csr_matrix(
        (np.ones(links.size, bool), links.ravel(), np.arange(count + 1) * inside), (count, count)
    )
    clumps, clump = connected_components(table, directed=False)
    if not max(LINKS, count / LARGEST_CLUMP) <= clumps <= 0.6 * count:
        return None
    rows = np.unique(clump, return_index=True)[1]
    size = np.quantile(np.linalg.norm(points - points[rows[clump]], axis=1), 0.9)
    return np.sort(rows) if JUMP * size < np.median(nearest_other(points[rows])[0]) else None


def _across_lines(graph: Graph) -> np.ndarray | None:
    if _share_on_lines(graph) < 0.5:  # thin legs and wires on a proper surface must not be webbed together
        return None
    rows, thinned = np.arange(len(graph.points)), graph
    while len(rows) >= 4 * LINKS:
        rows = np.sort(rows[poisson_select(graph.points[rows], len(rows) // 2)])
        thinned = link_points(graph.points[rows])
        if np.median(thinned.evenness) > EVEN:
            break
    return rows if _share_on_lines(thinned) < 0.1 else None


def _share_on_lines(graph: Graph) -> float:
    probes = _probes(graph)
    probes -= probes.mean(1, keepdims=True)
    variances = np.linalg.eigvalsh(probes.transpose(0, 2, 1) @ probes)
    return float(np.mean(variances[:, 1] < NARROW * variances[:, 2]))


def _probes(graph: Graph) -> np.ndarray:
    """Some neighbourhoods, [probes, LINKS, 3]."""
    return graph.points[graph.links[:: 1 + len(graph.points) // PROBES]]
