"""Running a library's parser in another process.

Some C++ parsers crash on damaged files, print on standard output, or cannot share a process between threads.
Apart, a crash fails one file and not the whole command. Processes are started when needed, and used again.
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

from pgitool.io.problems import damaged, decoding

Result = TypeVar("Result")

MOST_PROCESSES = 4  # Each takes about 100 MB.

_slots = threading.Semaphore(MOST_PROCESSES)
_idle: list[Any] = []


def isolated(kind: str, parse: Callable[..., Result], *args: object) -> Result:
    """`parse(*args)`, for a function of a module. Its failures are reported as by `decoding(kind)`."""
    with _slots:
        process = _take()
        try:
            pickle.dump((kind, parse, args), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except BaseException as error:
            _stop(process)
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise damaged(f"is not valid {kind} or too large for memory: its parser crashed") from error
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


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
        try:
            kind, parse, args = pickle.load(sys.stdin.buffer)
            with decoding(kind):
                answer = parse(*args)
        except Exception as error:
            answer = error
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        answer = args = None


if __name__ == "__main__":
    _serve()
