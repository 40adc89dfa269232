"""Running a library's parser in another process.

On a damaged file a C++ parser may crash, print on standard output, or fill all memory.
Apart, that fails one file and not the whole command. Processes are started when needed, and used again.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pgitool.io.limits import MAX_EXPANSION
from pgitool.io.problems import damaged, decoding
from pgitool.memory import SHARD_BLOCK, keep_freed_memory

Result = TypeVar("Result")

MOST_PROCESSES = 4  # Each takes about 100 MB.
_SPARE_BYTES = 2**30  # A parser's memory for the smallest file.

_slots = threading.Semaphore(MOST_PROCESSES)
_idle: list[Any] = []


def isolated(kind: str, parse: Callable[[bytes], Result], data: bytes) -> Result:
    """`parse(data)`, for a function of a module. Its failures are reported as by `decoding(kind)`."""
    with _slots:
        process = _take()
        try:
            pickle.dump((kind, parse, data), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except BaseException as error:
            _stop(process)
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise damaged(f"is not valid {kind}, or too large to decode: its parser crashed") from error
            raise
        _idle.append(process)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _take() -> Any:
    with suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:  # It has died, or is a forked parent's.
            _stop(process)
        return process
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is this process's to handle.
    )


def _stop(process: Any) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


@atexit.register
def _stop_all() -> None:
    while _idle:
        _stop(_idle.pop())


def _limit_memory(size: int) -> None:
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (size if most < 0 else min(size, most), most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _serve() -> None:
    keep_freed_memory(SHARD_BLOCK)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            kind, parse, data = pickle.load(sys.stdin.buffer)
            _limit_memory(_SPARE_BYTES + MAX_EXPANSION * len(data))
            with decoding(kind):
                answer = parse(data)
        except MemoryError:
            answer = damaged(f"is not valid {kind}, or too large to decode")
        except Exception as error:
            answer = error
        _limit_memory(sys.maxsize)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        answer = data = None


if __name__ == "__main__":
    _serve()
