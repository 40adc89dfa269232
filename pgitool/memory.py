"""How much memory there is, and tuning the C allocator for work that frees and takes large arrays often."""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pgitool.errors import PgiError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
UNITS = {"K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
SHARD_BLOCK = 16 << 20  # for `keep_freed_memory`, in a process that samples or encodes shards


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this job may use: `$PGITOOL_MEMORY`, else the least of the machine's and its cgroups'.

    What is free at the moment plays no part, so that a command chooses the same way each time.
    """
    if text := os.environ.get("PGITOOL_MEMORY"):
        found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])B?", text.strip().upper())
        if found is None:
            raise PgiError(f"$PGITOOL_MEMORY is {text!r}; give a size such as 500M or 16G")
        return int(float(found[1]) * UNITS[found[2]])
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else sys.maxsize
    limits = [machine]
    for file in _cgroup_limits(root):
        with suppress(OSError, ValueError):  # not mounted here, or "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _cgroup_limits(root: Path) -> Iterator[Path]:
    """The files that may limit this process, in either version of cgroups. Every ancestor's limit counts."""
    own, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield from (mount / folder / "memory.max", mount / folder / "memory.high")
            elif "memory" in controllers.split(","):
                yield mount / "memory" / folder / "memory.limit_in_bytes"


def keep_freed_memory(largest: int = 1 << 28) -> None:
    """Stop glibc from returning arrays of up to `largest` bytes to the system, only to fault them in again.

    This lasts for the rest of the process.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, largest)
        libc.mallopt(M_TRIM_THRESHOLD, 4 * largest)
