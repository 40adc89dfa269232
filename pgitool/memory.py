"""Tuning the C allocator for work that frees and takes large arrays over and over."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory(largest: int = 1 << 28) -> None:
    """Stop glibc from returning arrays of up to `largest` bytes to the system, only to fault them in again.

    This lasts for the rest of the process.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, largest)
        libc.mallopt(M_TRIM_THRESHOLD, 4 * largest)
