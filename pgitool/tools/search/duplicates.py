"""`pgitool search --duplicates`: vectors propose pairs, and aligning their points decides."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO

import numpy as np

from pgitool.geometry.alignment import FACTS, MOST_POINTS, Framed, Match, framed, match, may_match
from pgitool.report import Progress, log, silent
from pgitool.store.store import Store, open_store
from pgitool.threads import prefetch, worker_count
from pgitool.tools.search.library import Library, Member

CANDIDATES = 8  # nearest vectors, of each shape
MOST_CANDIDATES = 512  # where copies crowd out the rest
LEAST_SIMILARITY = 0.9
SHAPES_AT_ONCE = 4096
PER_TASK = 64  # shapes or pairs

Pair = tuple[int, int]
"""Two positions in the library, the lower first."""


@dataclass(frozen=True)
class Duplicate:
    first: Member
    second: Member
    similarity: float  # of their vectors
    gap: float  # between their aligned clouds, in the clouds' own spacing; 0 for the same points
    straddles: bool  # one is for testing and the other is not
    size_ratio: float  # of the second to the first, in their files' units
    mirrored: bool  # the second is a mirror image of the first, and no rotation makes it the same


@dataclass(frozen=True)
class Copy:
    """A member of a group, and how it compares with the first."""

    shape: Member
    gap: float
    size_ratio: float
    mirrored: bool


@dataclass(frozen=True)
class Group:
    """Each shape after the first is a copy of the first."""

    shapes: list[Copy]
    straddles: bool


@dataclass(frozen=True)
class Duplicates:
    """Those that straddle the test split come first."""

    groups: list[Group]
    pairs: list[Duplicate]


def group_duplicates(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Duplicates:
    """Shapes that their points cannot tell apart, but for pose, mirroring and scale."""
    library = Library(open_store(store), name, device, progress)
    if library.store.encoding(library.name).mode == "pe-net":
        log.info("PE-Net's vectors miss turned copies; `pgitool encode --mode descriptor` makes better ones")
    with tempfile.TemporaryFile() as file:
        judge = _Judge(library, file, worker_count(workers))
        judge.compare(_same_points(library))
        todo, count = np.arange(len(library.rows)), CANDIDATES
        while len(todo) and count <= MOST_CANDIDATES:
            todo, count = judge.compare_nearest(todo, count), 8 * count
        groups = judge.groups()
    found = {pair: fit for pair, fit in judge.matches.items() if fit and pair in judge.similarity}
    members = library.members(np.array(list(found)))
    pairs = [
        Duplicate(
            members[a],
            members[b],
            judge.similarity[a, b],
            fit.gap,
            _straddle(map(members.__getitem__, (a, b))),
            fit.size_ratio,
            fit.mirrored,
        )
        for (a, b), fit in sorted(found.items())
    ]
    listed = [
        Group([Copy(members[at], *fit) for at, fit in group.items()], _straddle(members[at] for at in group))
        for group in groups
    ]
    listed.sort(key=lambda group: not group.straddles)
    return Duplicates(listed, sorted(pairs, key=lambda pair: (not pair.straddles, pair.gap)))


def find_duplicates(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Duplicate]:
    """The pairs of `group_duplicates`."""
    return group_duplicates(store, name=name, workers=workers, device=device, progress=progress).pairs


def _straddle(members: Iterable[Member]) -> bool:
    return len({member.split == "test" for member in members}) == 2


def _same_points(library: Library) -> dict[Pair, float]:
    """Copies of one file are always compared, whatever an approximate index finds."""
    digests = library.store.column("digest")[library.rows]
    _, firsts, kinds = np.unique(digests, return_index=True, return_inverse=True)
    return {(int(firsts[kind]), at): 1.0 for at, kind in enumerate(kinds.tolist()) if firsts[kind] != at}


class _Judge:
    """Aligns pairs and remembers the outcomes. Pairs jump about the store, so clouds are kept in `file`."""

    def __init__(self, library: Library, file: IO[bytes], workers: int) -> None:
        self.library, self.workers, size = library, workers, len(library.rows)
        self.counts = np.minimum(library.store.column("count")[library.rows], MOST_POINTS)
        self.planes = np.asarray(np.memmap(file, np.float32, "w+", shape=(size, 6 * self.counts.max())))
        self.facts = np.full((size, FACTS), np.nan)
        self.matches: dict[Pair, Match | None] = {}
        self.similarity: dict[Pair, float] = {}  # of the pairs that were proposed

    def compare_nearest(self, positions: np.ndarray, count: int) -> np.ndarray:
        """Compare each with its `count` nearest. Returns one of each set of copies that filled a list."""
        component, proposed, full = self._components(), {}, []
        for own in np.split(positions, range(SHAPES_AT_ONCE, len(positions), SHAPES_AT_ONCE)):
            cosines, others = self.library.index.search(self.library.vectors(own), count + 1)
            near = (cosines >= LEAST_SIMILARITY) & (others >= 0)
            for at, nearest, close, values in zip(own.tolist(), others, near, cosines, strict=True):
                fresh = close & (component[nearest] != component[at])
                for other, cosine in zip(nearest[fresh].tolist(), values[fresh].tolist(), strict=True):
                    proposed[min(at, other), max(at, other)] = cosine
                if close.all():
                    full.append((at, nearest))
        self.compare(proposed)
        component = self._components()
        crowded = {component[at]: at for at, nearest in full if (component[nearest] == component[at]).all()}
        return np.array(sorted(crowded.values()), np.int64)

    def compare(self, similarity: dict[Pair, float]) -> None:
        pairs = np.array(sorted(similarity.keys() - self.matches.keys()), np.int64).reshape(-1, 2)
        self._frame(np.unique(pairs))
        pairs = pairs[may_match(self.facts[pairs[:, 0]], self.facts[pairs[:, 1]])]
        self.similarity |= similarity
        if len(pairs):
            tasks = np.split(pairs, range(PER_TASK, len(pairs), PER_TASK))
            with self.library.progress("Aligning", len(pairs), "pairs") as advance:
                for done in prefetch(
                    lambda some: [self._match(*p) for p in some.tolist()],
                    tasks,
                    self.workers,
                    ahead=8 * self.workers,
                    wait=True,
                ):
                    advance(len(done))

    def groups(self) -> list[dict[int, Match]]:
        """Each holds only copies of its first shape, so a series of small changes is no one group."""
        linked = defaultdict(list)
        for a, b in sorted(pair for pair, fit in self.matches.items() if fit):
            linked[a].append(b)
            linked[b].append(a)
        groups, taken = [], set()
        for first in sorted(linked):
            if first in taken:
                continue
            group, queue = {first: Match(0.0, 1.0, False)}, [first]
            for at in queue:
                for other in linked[at]:
                    if other > first and other not in taken and (fit := self._match(first, other)):
                        group[other] = fit
                        taken.add(other)
                        queue.append(other)
            if len(group) > 1:
                groups.append(dict(sorted(group.items())))
        return groups

    def _components(self) -> np.ndarray:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        a, b = np.array([pair for pair, fit in self.matches.items() if fit], np.int64).reshape(-1, 2).T
        links = coo_array((np.ones(len(a), bool), (a, b)), shape=(len(self.facts),) * 2)
        return connected_components(links, directed=False)[1]

    def _match(self, a: int, b: int) -> Match | None:
        if (a, b) not in self.matches:
            self.matches[a, b] = match(*(Framed(self._planes(at), self.facts[at]) for at in (a, b)))
        return self.matches[a, b]

    def _planes(self, at: int) -> np.ndarray:
        return self.planes[at, : 6 * self.counts[at]].reshape(6, -1)

    def _frame(self, positions: np.ndarray) -> None:
        store, positions = self.library.store, positions[np.isnan(self.facts[positions, 0])]

        def frame_shard(some: np.ndarray) -> None:
            stored = store.read(["xyz", "normal", "scale"], self.library.rows[some])
            for at, xyz, normals, scale in zip(
                some, stored["xyz"], stored["normal"], stored["scale"], strict=True
            ):
                count = self.counts[at]
                self._planes(at)[:], self.facts[at] = framed(xyz[:count] * np.float64(scale), normals[:count])

        shards = self.library.rows[positions] // store.shapes.shard_rows
        if len(positions):
            list(
                prefetch(
                    frame_shard,
                    np.split(positions, np.flatnonzero(np.diff(shards)) + 1),
                    self.workers,
                    wait=True,
                )
            )
