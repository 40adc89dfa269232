"""Running per-shard jobs on dask.distributed. This side holds the store's lock and hands out the shards."""

import logging
import pickle
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

from pgitool.errors import AccessError, PgiError
from pgitool.pipeline.runners import worker
from pgitool.pipeline.runners.base import Job, Result, Runner, Workspace
from pgitool.plugins import pack_registrations
from pgitool.report import Advance, log
from pgitool.store.location import Location, write_file
from pgitool.store.writing import WRITER

CONNECT_SECONDS = 5.0
FIRST_WORKER_SECONDS = 15.0
NEXT_WORKER_SECONDS = 120.0  # after the last one has gone; a batch system may be replacing it
LOOK_SECONDS = 1.0  # between looks at how many threads the cluster has
TASKS_PER_THREAD = 8  # under way, so that one slow shard leaves no thread idle
INSTALL = "install the same pgitool there as here"


@contextmanager
def connect(address: str | None, local: Runner) -> Iterator[Runner]:
    """The cluster at `address`, once it has a worker and all have this pgitool. Without one, `local`."""
    if address is None:
        yield local
        return
    if "@" in address:
        raise PgiError("write the scheduler's address as tcp://host:port, with no user or password in it")
    try:
        from distributed import Client
    except ImportError:
        raise PgiError("--scheduler needs Dask", "run `pip install distributed`") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise AccessError(
            f"no Dask scheduler answers at {address} ({error})",
            "start one with `dask scheduler`, and give the address that it prints",
        ) from error

    def plain(record: logging.LogRecord) -> bool:
        """Dask logs a traceback for a lost connection, which is reported here in a sentence."""
        return not record.exc_info

    logging.getLogger("distributed.client").addFilter(plain)
    try:
        with client:
            yield Cluster(client, address)
    finally:
        logging.getLogger("distributed.client").removeFilter(plain)


class Cluster(Runner):
    def __init__(self, client: Any, address: str) -> None:
        self.client, self.address, self.counted = client, address, -LOOK_SECONDS
        self.stamp = worker.build(), pack_registrations()
        try:
            with self._asking():  # the scheduler unpickles each task's function, so it needs pgitool too
                client.run_on_scheduler(worker.build)
        except ImportError as error:
            raise PgiError(f"the scheduler at {address} cannot be used: {error}", INSTALL) from error
        super().__init__(self._await_workers(FIRST_WORKER_SECONDS))
        self.check(int)  # any call compares the code first

    def check(self, function: Callable[[], object]) -> None:
        with self._asking():
            answers = self.client.run(
                worker.call_aside, *self.stamp, pickle.dumps(function), on_error="return"
            )
        for address, problem in answers.items():
            if isinstance(problem, str):
                raise PgiError(f"the worker {address} cannot be used: {problem}")
            if isinstance(problem, Exception) and not isinstance(problem, OSError):  # that one has just gone
                raise PgiError(f"the worker {address} cannot be used: {problem}", INSTALL) from problem

    @contextmanager
    def admitted(self, store: Location) -> Iterator[None]:
        self.permit = worker.Permit(store.resolve() / WRITER, secrets.token_hex(16).encode(), store.resolve())
        write_file(self.permit.file, self.permit.word)
        try:
            self.check(self.permit.check)
            yield
        finally:
            with suppress(AccessError):  # the next writer removes it
                self.permit.file.unlink(missing_ok=True)

    def run(self, space: Workspace, jobs: Iterable[Job[Result]], advance: Advance) -> Iterator[Result]:
        packed, waiting, started = worker.pack(space), iter(jobs), deque[Any]()
        while True:
            if time.monotonic() - self.counted >= LOOK_SECONDS:
                self.workers, self.counted = self._await_workers(NEXT_WORKER_SECONDS), time.monotonic()
            for job in islice(waiting, max(TASKS_PER_THREAD * self.workers - len(started), 0)):
                task = pickle.dumps(partial(worker.work, self.permit, packed, job))
                key = f"pgitool_shard-{packed[-1]}-{job.shard}"
                with self._asking():
                    started.append(
                        self.client.submit(worker.call, *self.stamp, task, key=key, priority=-job.shard)
                    )
            if not started:
                return
            if done := self._result(started[0]):
                started.popleft().release()
                rows, returned, result = done
                advance(rows)
                yield returned.commit(space) if returned else result

    def _await_workers(self, seconds: float) -> int:
        """The threads of all workers, as soon as there is one."""
        for tries in range(round(10 * seconds) + 1):
            with self._asking():
                if threads := sum(self.client.nthreads().values()):
                    return threads
            if not tries:
                log.info("Waiting up to %.0f s for a worker", seconds)
            time.sleep(0.1)
        fix = f"start some with `dask worker {self.address}`, and run this again"
        raise AccessError(f"the scheduler at {self.address} has no workers", fix)

    def _result(self, future: Any) -> Any:
        """None if it is not there yet, or was lost with its worker and is being made again."""
        from distributed import KilledWorker

        try:
            return future.result(timeout=LOOK_SECONDS)
        except TimeoutError:
            if future.status != "error":
                return None
            raise
        except KilledWorker as error:
            fix = "give the workers more memory or fewer threads, and run this again"
            raise PgiError("one shard killed each worker that took it up", fix) from error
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
        return AccessError(f"lost the scheduler at {self.address}", "run the same command again to finish")
