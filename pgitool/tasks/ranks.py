"""The processes of one `torchrun`: joining them, sharing work out, and failing together.

Outside a process group, each function here does what a group of one would.
"""

import atexit
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from pgitool.devices import pick_device
from pgitool.errors import PgiError
from pgitool.report import log

REPORT_SECONDS = 10  # for the rank that failed first to say why, before torchrun sees another end

Value = TypeVar("Value")


class Ranks(NamedTuple):
    """This process is number `own` of `size`."""

    own: int = 0
    size: int = 1

    def share(self, total: int) -> slice:
        """Its part of `total` things."""
        sizes = portions(total, self.size).tolist()
        return slice(sum(sizes[: self.own]), sum(sizes[: self.own + 1]))


ALONE = Ranks()


def portions(total: int | np.ndarray, parts: int) -> np.ndarray:
    """[parts, ...] sizes that add up to each `total` and differ by at most one, the larger first."""
    return np.add.outer(np.arange(parts)[::-1], total) // parts


def _grouped() -> bool:
    return dist.is_available() and dist.is_initialized()


def current() -> Ranks:
    return Ranks(dist.get_rank(), dist.get_world_size()) if _grouped() else ALONE


def launched() -> Ranks:
    """`current`, or what it will be once the processes that torchrun started have joined."""
    if _grouped() or "TORCHELASTIC_RUN_ID" not in os.environ:
        return current()
    return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def on_this_machine() -> int:
    """How many ranks share this machine's memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", launched().size))


def gather(value: Value) -> list[Value]:
    """Every rank's `value`, in their order. Every rank must call it."""
    values: list[Any] = [value] * current().size
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


@contextmanager
def together(device: str | None) -> Iterator[torch.device]:
    """Join the other ranks for the block, and give this one's device. Only the first rank logs.

    The rank that fails first raises its error, and the others exit without a word.
    """
    ranks = launched()
    if ranks.size == 1:
        yield pick_device(device)
        return

    def speaks(record: logging.LogRecord) -> bool:
        return ranks.own == 0

    log.addFilter(speaks)
    try:
        with _one_failure(ranks):
            target = _own_device(device)
            if not _grouped():
                backend = "nccl" if target.type == "cuda" else "gloo"
                dist.init_process_group(backend, store=_board(), rank=ranks.own, world_size=ranks.size)
                # It is kept for later trainings, as a second group would find the first one's addresses.
                atexit.register(_leave)
            yield target
    finally:
        log.removeFilter(speaks)


def _own_device(name: str | None) -> torch.device:
    if name not in (None, "cuda") or not torch.cuda.is_available():
        device = pick_device(name)
        if device.type != "cpu":
            raise PgiError(f"several processes cannot share {name}; use --device cuda or --device cpu")
        return device
    number, gpus = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())), torch.cuda.device_count()
    if number >= gpus:
        raise PgiError(f"each process needs a GPU of its own; use --nproc-per-node {gpus}, or --device cpu")
    torch.cuda.set_device(number)
    return pick_device(f"cuda:{number}")


@cache
def _board() -> "dist.Store":
    """torchrun's table of keys, which still answers when a rank is stuck or gone."""
    store, _, _ = next(dist.rendezvous("env://"))
    return dist.PrefixStore(f"pgitool/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _leave() -> None:
    if _grouped():
        dist.destroy_process_group()


@contextmanager
def _one_failure(ranks: Ranks) -> Iterator[None]:
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        atexit.unregister(_leave)  # it would wait for exchanges that will never end
        first = ranks.own
        with suppress(RuntimeError, ValueError):  # torchrun is gone, or the caller made the group without it
            first = int(_board().compare_set("failed", "", str(ranks.own)))
        if first != ranks.own:
            time.sleep(0 if isinstance(error, KeyboardInterrupt) else REPORT_SECONDS)
            raise SystemExit(1) from None
        if isinstance(error, dist.DistError) or (
            isinstance(error, RuntimeError) and re.search("gloo|NCCL", str(error))
        ):
            raise PgiError(
                f"rank {ranks.own} lost touch with another, which may have been killed; "
                f"run the same command again to finish ({str(error).splitlines()[0]})"
            ) from error
        raise
