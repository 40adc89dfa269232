"""`pgitool search --duplicates`: vectors propose pairs, and the points decide."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy.spatial import KDTree

from pgitool.geometry.neighbours import nearest_other, tree_of
from pgitool.report import Progress, silent
from pgitool.store.store import Store, open_store
from pgitool.tools.search.library import Library, Member

CANDIDATES = 8  # nearest vectors, of each shape
LEAST_SIMILARITY = 0.9
MOST_GAP = 1.15  # two random samplings of one surface lie about 1 apart, and two Poisson ones less
SHAPES_AT_ONCE = 4096
PERCENTILE = 99
GLANCE = 8  # most pairs are told apart by one in so many of their points


@dataclass(frozen=True)
class Duplicate:
    first: Member
    second: Member
    similarity: float  # of their vectors
    gap: float  # between their clouds, in the clouds' own spacing; 0 for the same points
    straddles: bool  # one is for testing and the other is not


def find_duplicates(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Duplicate]:
    """Pairs of shapes that their points cannot tell apart, but for scale and place. Straddlers come first."""
    library = Library(open_store(store), name, device, progress)
    similarity = _candidates(library)
    found = []
    with _clouds(library, np.unique(list(similarity)).astype(np.int64)) as cloud:
        spacing = cache(lambda at: float(np.percentile(nearest_other(cloud(at))[0], PERCENTILE)))
        tree = lru_cache(2)(lambda at: tree_of(cloud(at)))
        with progress("Comparing", len(similarity), "pairs") as advance:
            for a, b in sorted(similarity):
                unit = max(spacing(a), spacing(b), 1e-9)
                gap = _gap(tree(a), cloud(b), unit)
                if gap <= MOST_GAP and (gap := max(gap, _gap(tree(b), cloud(a), unit))) <= MOST_GAP:
                    first, second = library.member(a), library.member(b)
                    straddles = (first.split == "test") != (second.split == "test")
                    found.append(Duplicate(first, second, similarity[a, b], gap, straddles))
                advance(1)
    return sorted(found, key=lambda pair: (not pair.straddles, pair.gap))


@contextmanager
def _clouds(library: Library, positions: np.ndarray) -> Iterator[Callable[[int], np.ndarray]]:
    """The real points of these shapes, z up. Pairs jump about the store, so it is read once, to a file."""
    store, rows = library.store, library.rows[positions]
    with tempfile.TemporaryFile() as file:
        xyz = np.memmap(file, np.float32, "w+", shape=(len(rows) + 1, store.sampling.points, 3))
        for start in range(0, len(rows), store.shapes.shard_rows):
            some = rows[start : start + store.shapes.shard_rows]
            xyz[start : start + len(some)] = store.upright_points(some)[..., :3]
        yield lambda at: xyz[np.searchsorted(positions, at), : store.summary["count"][library.rows[at]]]


def _candidates(library: Library) -> dict[tuple[int, int], float]:
    pairs = {}
    for start in range(0, len(library.rows), SHAPES_AT_ONCE):
        own = np.arange(start, min(start + SHAPES_AT_ONCE, len(library.rows)))
        similarity, other = library.index.search(library.vectors(own), CANDIDATES + 1)
        for at, rank in np.argwhere(
            (similarity >= LEAST_SIMILARITY) & (other >= 0) & (other != own[:, None])
        ):
            a, b = sorted((int(own[at]), int(other[at, rank])))
            pairs[a, b] = float(similarity[at, rank])
    # Copies of one file are always listed, however many there are to crowd each other's candidates.
    firsts: dict[int, int] = {}
    for at, digest in enumerate(library.store.summary["digest"][library.rows].tolist()):
        if firsts.setdefault(digest, at) != at:
            pairs[firsts[digest], at] = 1.0
    return pairs


def _gap(tree: KDTree, queries: np.ndarray, spacing: float) -> float:
    """How far `queries` lie from the points of `tree`; infinity where that is surely over `MOST_GAP`."""
    glance = tree.query(queries[::GLANCE], distance_upper_bound=MOST_GAP * spacing)[0]
    if np.isinf(glance).sum() > len(queries) * (100 - PERCENTILE) / 100 + 1:
        return np.inf
    return float(np.percentile(tree.query(queries)[0], PERCENTILE) / spacing)
