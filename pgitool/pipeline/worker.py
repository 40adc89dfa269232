"""What runs on a Dask worker: one shard's job as one task, which writes the shard itself."""

import asyncio
import hashlib
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from pgitool.errors import PgiError
from pgitool.memory import SHARD_BLOCK, keep_freed_memory
from pgitool.pipeline.jobs import ShardJob
from pgitool.store.location import Location, read_file

Setup = Callable[[], AbstractContextManager[Callable[[Any], ShardJob[Any]]]]
"""Opens the store and whatever else jobs share, and gives the function that makes a job from an order."""

KEPT_SETUPS = 2  # commands may share a cluster

_setups: dict[bytes, tuple[ExitStack, Callable[[Any], ShardJob[Any]]]] = {}  # the last used at the end
_setting_up = Lock()


class Permit(NamedTuple):
    """A worker may write while `file` holds `word`, which shows that it sees the locked store."""

    file: Location
    word: bytes
    store: Location

    def check(self) -> None:
        if read_file(self.file) != self.word:
            raise PgiError(
                f"it does not see the store that this command has locked at {self.store}; "
                "give every worker the same folder at that path, or the same AWS_* settings for s3://"
            )


class Done(NamedTuple):
    rows: int
    result: Any
    handover: Any = None  # if it is set, nothing was written and there is no result yet


@cache
def build() -> str:
    """What decides a shard's bytes. A version number would not tell two checkouts apart."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"), key=lambda file: file.parts)
    code = hashlib.sha256(b"".join(file.read_bytes().replace(b"\r", b"") for file in files)).hexdigest()
    return f"pgitool code {code[:12]} and NumPy {'.'.join(np.__version__.split('.')[:2])}"


def call(expected: str, request: bytes) -> Any:
    """Run a pickled function. It is unpickled only by the code that pickled it."""
    if build() != expected:
        raise PgiError(f"it has {build()}, and this machine {expected}; install the same on both")
    return pickle.loads(request)()


async def call_aside(expected: str, request: bytes) -> str | None:
    """`call` for `Client.run`, which must not hold up the worker's event loop. Returns what went wrong."""
    try:
        await asyncio.to_thread(call, expected, request)
    except (PgiError, OSError) as error:
        return str(error)
    return None


def work(permit: Permit, setup: Setup, order: Any) -> Done:
    """Safe to run twice, even at once: a job keeps the rows that are current, and twins write the same."""
    permit.check()
    make_job = _job_maker(permit.word, setup)
    while True:
        job = make_job(order)
        before = job.table.seal(job.shard)
        rows = sum(part() for part in job.parts())
        permit.check()
        if job.table.seal(job.shard) == before:  # or a twin has written meanwhile, and its rows can be kept
            handover = job.handover()
            return Done(rows, job.commit()) if handover is None else Done(rows, None, handover)


def _job_maker(word: bytes, setup: Setup) -> Callable[[Any], ShardJob[Any]]:
    """Networks are loaded once a command, and not once a shard."""
    with _setting_up:
        if word not in _setups:
            keep_freed_memory(SHARD_BLOCK)  # Dask starts workers that give back all they free, at once
            stack = ExitStack()
            _setups[word] = stack, stack.enter_context(setup())
        _setups[word] = _setups.pop(word)
        if len(_setups) > KEPT_SETUPS:
            _setups.pop(next(iter(_setups)))[0].close()
        return _setups[word][1]
