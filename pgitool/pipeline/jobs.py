"""Per-shard jobs, and running them on threads."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from pgitool.report import Advance
from pgitool.store.table import Table
from pgitool.threads import worker_count as worker_count

Result = TypeVar("Result", covariant=True)


class ShardJob(Protocol[Result]):
    """The work on one shard. Nothing is written before `commit`, and no other job writes this shard."""

    table: Table
    shard: int

    def parts(self) -> list[Callable[[], int]]:
        """Read the shard and return the work left. Parts may run at once; each returns its count of rows."""

    def handover(self) -> object | None:
        """On a cluster's worker, after the parts: None if it may commit, or what the client needs to."""

    def commit(self) -> Result:
        """Write the shard, if the parts changed it."""


def run_jobs(jobs: Iterable[ShardJob[Result]], workers: int, advance: Advance) -> list[Result]:
    """Run the parts on `workers` threads while this thread, alone, reads and writes the shards.

    Only the shards that keep the threads busy are in memory, and an interrupt leaves no writer behind.
    """
    results: list[Result] = []
    started: deque[tuple[ShardJob[Result], list[Future[None]]]] = deque()

    def finish_oldest() -> None:
        job, futures = started.popleft()
        for future in futures:
            future.result()
        results.append(job.commit())

    def run(part: Callable[[], int]) -> None:
        advance(part())

    pool = ThreadPoolExecutor(workers)
    try:
        for job in jobs:
            started.append((job, [pool.submit(run, part) for part in job.parts()]))
            while len(started) > workers + 1 or sum(len(f) for _, f in list(started)[1:]) >= workers:
                finish_oldest()
        while started:
            finish_oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return results
