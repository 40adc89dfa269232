"""`pgitool search --duplicates`: vectors propose pairs, and the points decide."""

import os
from dataclasses import dataclass

import numpy as np

from pgitool.geometry.neighbours import nearest, nearest_other
from pgitool.report import Progress, silent
from pgitool.store.store import Store, open_store
from pgitool.tasks.search.library import Library, Member

CANDIDATES = 8  # nearest vectors, of each shape
LEAST_SIMILARITY = 0.9
MOST_GAP = 1.15  # two random samplings of one surface lie about 1 apart, and two Poisson ones less
PAIRS_AT_ONCE = 4096
PERCENTILE = 99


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
    pairs, found = np.array(sorted(similarity), np.int64).reshape(-1, 2), []
    with progress("Comparing", len(pairs), "pairs") as advance:
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            some = pairs[start : start + PAIRS_AT_ONCE]
            positions = np.unique(some)
            rows = library.rows[positions]
            points, counts = library.store.upright_points(rows), library.store.summary["count"][rows]
            clouds = {
                at: xyz[:count, :3] for at, xyz, count in zip(positions.tolist(), points, counts, strict=True)
            }
            spacing = {at: np.percentile(nearest_other(cloud)[0], PERCENTILE) for at, cloud in clouds.items()}
            for a, b in some.tolist():
                gap = _gap(clouds[a], clouds[b], max(spacing[a], spacing[b], 1e-9))
                if gap <= MOST_GAP:
                    first, second = library.member(a), library.member(b)
                    straddles = (first.split == "test") != (second.split == "test")
                    found.append(Duplicate(first, second, similarity[a, b], gap, straddles))
                advance(1)
    return sorted(found, key=lambda pair: (not pair.straddles, pair.gap))


def _candidates(library: Library) -> dict[tuple[int, int], float]:
    pairs = {}
    for start in range(0, len(library.rows), PAIRS_AT_ONCE):
        own = np.arange(start, min(start + PAIRS_AT_ONCE, len(library.rows)))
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


def _gap(first: np.ndarray, second: np.ndarray, spacing: float) -> float:
    gap = 0.0
    for points, queries in ((first, second), (second, first)):
        if gap <= MOST_GAP:
            gap = max(gap, float(np.percentile(nearest(points, queries)[0], PERCENTILE) / spacing))
    return gap
