"""Processes that sample shards beside this one, since threads cannot share out the reading of small files.

They only read, so one that outlives a kill harms nothing. They are not `multiprocessing`'s, which would
run the user's script again or fork its threads.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from pgitool.errors import PgiError
from pgitool.memory import SHARD_BLOCK, keep_freed_memory
from pgitool.pipeline.plan import Order
from pgitool.pipeline.sample_job import Handover, SampleJob
from pgitool.store.store import Store

LEAST_SHARDS = 8  # for each worker; fewer are done before starting a process has paid
MOST_HELPERS = 3  # each has its own Python and kernels, and all must fit in 1 GB

Hand = Callable[[Order], tuple[int, Handover]]


@contextmanager
def job_maker(store: Store, rows: int, workers: int) -> Iterator[Callable[[Order], SampleJob]]:
    """Makes jobs for `workers` threads. With many `rows`, some of the threads hand theirs to a process."""
    if workers == 1 or rows < LEAST_SHARDS * workers * store.shapes.shard_rows:
        yield partial(SampleJob, store)
        return
    hands: SimpleQueue[Hand] = SimpleQueue()
    with ExitStack() as stack:
        for at in range(workers):
            hands.put(
                stack.enter_context(_helper(store)) if 0 < at <= MOST_HELPERS else partial(_sampled, store)
            )
        yield partial(_HandedJob, store, hands)


class _HandedJob(SampleJob):
    def __init__(self, store: Store, hands: SimpleQueue[Hand], order: Order) -> None:
        super().__init__(store, order)
        self.hands, self.order = hands, order

    def parts(self) -> list[Callable[[], int]]:
        return [self._whole]

    def _whole(self) -> int:
        hand = self.hands.get()
        try:
            rows, handover = hand(self.order)
        finally:
            self.hands.put(hand)
        self.take_over(handover)
        return rows


def _sampled(store: Store, order: Order) -> tuple[int, Handover]:
    job = SampleJob(store, order)
    return sum(part() for part in job.parts()), job.state()


@contextmanager
def _helper(store: Store) -> Iterator[Hand]:
    process: Any = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is this process's to handle
    )

    def ask(order: Order) -> tuple[int, Handover]:
        try:
            pickle.dump((store.path, order), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise PgiError(
                "a sampling process died, perhaps short of memory; run this again with fewer --workers"
            ) from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    with process:
        try:
            yield ask
        finally:
            process.kill()
            with suppress(BrokenPipeError):  # a request may be left in the buffer
                process.stdin.close()


def _serve() -> None:
    keep_freed_memory(SHARD_BLOCK)
    answers, store = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), answers:  # the command has gone
        while True:
            path, order = pickle.load(sys.stdin.buffer)
            try:
                store = Store(path) if store is None else store
                answer: object = _sampled(store, order)
            except (PgiError, OSError) as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
