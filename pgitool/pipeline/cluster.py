"""Running per-shard jobs on dask.distributed. This side holds the store's lock and hands out the shards."""

import logging
import pickle
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from pgitool.errors import AccessError, PgiError
from pgitool.pipeline import worker
from pgitool.report import Advance, log
from pgitool.store.location import Location, write_file
from pgitool.store.writing import WRITER

CONNECT_SECONDS = 5.0
FIRST_WORKER_SECONDS = 15.0
NEXT_WORKER_SECONDS = 120.0  # after the last one has gone; a batch system may be replacing it
LOOK_SECONDS = 1.0  # between looks at how many threads the cluster has
TASKS_A_THREAD = 2  # one running and one ready; the rest of the plan stays here
INSTALL = "install the same pgitool there as here"

Crew = Callable[[worker.Setup, Iterable[Any], Advance], Iterator[tuple[Any, worker.Done]]]
"""Runs a task for each order, and gives each order with what its task did, in the orders' own sequence."""


@contextmanager
def connect(address: str | None) -> Iterator["Cluster | None"]:
    """The cluster at `address`, once it has a worker and all of them have this pgitool. None for None."""
    if address is None:
        yield None
        return
    if "@" in address:
        raise PgiError("write the scheduler's address as tcp://host:port, with no user or password in it")
    try:
        from distributed import Client
    except ImportError:
        raise PgiError("--scheduler needs Dask; run `pip install distributed`") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise AccessError(
            f"no Dask scheduler answers at {address} ({error}); "
            "start one with `dask scheduler`, and give the address that it prints"
        ) from error
    with _without_tracebacks(), client:
        cluster = Cluster(client, address)
        cluster.check_scheduler()
        cluster.await_workers(FIRST_WORKER_SECONDS)
        cluster.check(int)  # any call compares the code first
        yield cluster


@contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Dask logs one for a lost connection, which is reported here in a sentence."""

    def plain(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger("distributed.client")
    logger.addFilter(plain)
    try:
        yield
    finally:
        logger.removeFilter(plain)


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self.client, self.address = client, address

    def await_workers(self, seconds: float) -> int:
        """The threads of all workers, as soon as there is one."""
        deadline, told = time.monotonic() + seconds, False
        while True:
            with self._asking():
                if threads := sum(self.client.nthreads().values()):
                    return threads
            if time.monotonic() > deadline:
                raise AccessError(
                    f"the scheduler at {self.address} has no workers; "
                    f"start some with `dask worker {self.address}`, and run this again"
                )
            if not told:
                log.info("Waiting up to %.0f s for a worker", seconds)
            told = True
            time.sleep(0.1)

    def check_scheduler(self) -> None:
        """It unpickles each task's function, and so has to import pgitool too."""
        try:
            with self._asking():
                self.client.run_on_scheduler(worker.build)
        except ImportError as error:
            raise PgiError(f"the scheduler at {self.address} cannot be used: {error}; {INSTALL}") from error

    def check(self, function: Callable[..., object], *arguments: object) -> None:
        """Call `function` on each present worker, and raise what the first to object raises."""
        request = pickle.dumps(partial(function, *arguments))
        with self._asking():
            answers = self.client.run(worker.call_aside, worker.build(), request, on_error="return")
        for address, problem in answers.items():
            if isinstance(problem, str):
                raise PgiError(f"the worker {address} cannot be used: {problem}")
            if isinstance(problem, Exception) and not isinstance(problem, OSError):  # that one has just gone
                raise PgiError(f"the worker {address} cannot be used: {problem}; {INSTALL}") from problem

    @contextmanager
    def admitted(self, store: Location) -> Iterator[Crew]:
        """Let the workers write to `store`, whose lock the caller holds, until the block ends."""
        permit = worker.Permit(store.resolve() / WRITER, secrets.token_hex(16).encode(), store.resolve())
        write_file(permit.file, permit.word)
        try:
            self.check(permit.check)
            yield partial(self._run, permit)
        finally:
            with suppress(AccessError):  # the next writer removes it
                permit.file.unlink(missing_ok=True)

    def _run(
        self, permit: worker.Permit, setup: worker.Setup, orders: Iterable[Any], advance: Advance
    ) -> Iterator[tuple[Any, worker.Done]]:
        numbered = enumerate(orders)
        running: dict[Any, tuple[int, Any]] = {}
        ended: SimpleQueue[Any] = SimpleQueue()
        early: dict[int, tuple[Any, worker.Done]] = {}
        turn, unwritten, room, looked = 0, 0, 0, -LOOK_SECONDS
        try:
            while True:
                if time.monotonic() - looked >= LOOK_SECONDS:
                    room, looked = TASKS_A_THREAD * self.await_workers(NEXT_WORKER_SECONDS), time.monotonic()
                for number, order in islice(numbered, max(room - len(running) - unwritten, 0)):
                    future = self._submit(partial(worker.work, permit, setup, order), permit, number)
                    running[future] = number, order
                    future.add_done_callback(ended.put)
                if not running:
                    return
                try:
                    future = ended.get(timeout=LOOK_SECONDS)
                except Empty:
                    continue
                if (done := self._result(future)) is None:
                    future.add_done_callback(ended.put)
                    continue
                number, order = running.pop(future)
                future.release()
                advance(done.rows)
                early[number] = order, done
                unwritten += done.handover is not None  # these hold whole shards, so they take up room
                while turn in early:
                    unwritten -= early[turn][1].handover is not None
                    yield early.pop(turn)
                    turn += 1
        finally:
            for future in running:
                future.release()

    def _submit(self, task: Callable[[], worker.Done], permit: worker.Permit, number: int) -> Any:
        key = f"pgitool_shard-{permit.word.decode()}-{number}"
        with self._asking():
            return self.client.submit(
                worker.call, worker.build(), pickle.dumps(task), key=key, priority=-number
            )

    def _result(self, future: Any) -> worker.Done | None:
        """None if it was lost with its worker, and is being made again."""
        from distributed import KilledWorker

        try:
            return future.result(timeout=LOOK_SECONDS)
        except TimeoutError:
            if future.status != "error":
                return None
            raise
        except KilledWorker as error:
            raise PgiError(
                "one shard killed each worker that took it up; give the workers more memory or fewer "
                "threads, and run this again"
            ) from error
        except CancelledError as error:
            raise self._lost() from error
        except (PgiError, OSError, ImportError) as error:
            raise PgiError(f"a worker had to stop: {error}") from error

    @contextmanager
    def _asking(self) -> Iterator[None]:
        if self.client.status != "running":
            raise self._lost()
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self.client.status != "running":
                raise self._lost() from error
            raise

    def _lost(self) -> AccessError:
        return AccessError(f"lost the scheduler at {self.address}; run the same command again to finish")
