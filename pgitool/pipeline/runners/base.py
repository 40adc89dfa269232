"""What a job is, and the `Runner`, which uses threads unless a subclass does more."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Generic, Protocol, TypeVar

from pgitool.encoders import Encoder
from pgitool.report import Advance
from pgitool.store.location import Location
from pgitool.store.store import Store

Result = TypeVar("Result", covariant=True)


class Workspace:
    """What a command's jobs share: the table that they write, which is the shapes or the encoding `name`.

    Another process is sent only the names, and takes the settings and weights from the store.
    """

    def __init__(
        self, store: Store, name: str | None = None, device: str | None = None, encoder: Encoder | None = None
    ) -> None:
        self.store, self.name, self.device = store, name, device
        self.table = store.shapes if name is None else store.encoded_table(name)
        self.encoder = Encoder.of_store(store, name, device) if name and not encoder else encoder


class Job(Protocol[Result]):
    """The work on one shard, which no other job writes. It can be pickled before and after its parts."""

    shard: int

    def parts(self, space: Workspace) -> list[Callable[[], int]]:
        """Read the shard and return the work left. Parts may run at once; each returns its count of rows."""

    def needs_client(self, space: Workspace) -> bool:
        """On a cluster's worker, after the parts: whether to leave `commit` to the client."""

    def commit(self, space: Workspace) -> Result:
        """Write the shard, if the parts changed it. Nothing is written before."""


class Runner:
    def __init__(self, workers: int) -> None:
        self.workers = workers

    def check(self, function: Callable[[], object]) -> None:
        """Call `function` on every other machine that will run jobs, and raise what it raises."""

    def admitted(self, store: Location) -> AbstractContextManager[None]:
        """Let other machines write to `store`, whose lock the caller holds, until the block ends."""
        return nullcontext()

    def run(self, space: Workspace, jobs: Iterable[Job[Result]], advance: Advance) -> Iterator[Result]:
        """The jobs' results, in order. Their parts run on threads while this thread alone reads and writes.

        Only the shards that keep the threads busy are in memory, and an interrupt leaves no writer behind.
        """
        started: deque[_Started[Result]] = deque()

        def finish_oldest() -> Result:
            for future in started[0].futures:
                future.result()
            return started.popleft().job.commit(space)

        pool = ThreadPoolExecutor(self.workers)
        try:
            for job in jobs:
                started.append(newest := _Started(job, job.parts(space)))
                newest.futures += (
                    pool.submit(newest.work, advance) for _ in range(min(self.workers, newest.size))
                )
                while sum(later.size for later in list(started)[1:]) >= self.workers:
                    yield finish_oldest()
            while started:
                yield finish_oldest()
        finally:
            for unfinished in started:
                unfinished.parts.clear()
            pool.shutdown(wait=False, cancel_futures=True)


class _Started(Generic[Result]):
    """A job whose parts threads take from one queue. A future for each would cost as much as a small file."""

    def __init__(self, job: Job[Result], parts: list[Callable[[], int]]) -> None:
        self.job, self.parts, self.size = job, deque(parts), len(parts) or 1
        self.futures: list[Future[None]] = []

    def work(self, advance: Advance) -> None:
        try:
            while part := self._next():
                advance(part())
        finally:  # After a failure the other threads stop too.
            self.parts.clear()

    def _next(self) -> Callable[[], int] | None:
        with suppress(IndexError):
            return self.parts.popleft()
        return None


def run_parts(space: Workspace, job: Job[Result]) -> tuple[int, Job[Result]]:
    """All of a job but its commit, on this thread: the count of rows, and the job."""
    return sum(part() for part in job.parts(space)), job
