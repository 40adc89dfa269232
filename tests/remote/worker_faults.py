"""Preloaded by the tests' Dask workers. What goes wrong for them is chosen by the names of files."""

import errno
import os
import signal
import sys
from pathlib import Path


def interfere(event, arguments):
    if event == "open" and "unseen" in str(arguments[0]):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", arguments[0])
    if event == "os.rename" and str(arguments[1]).endswith("fatal.zarr/points/xyz/c.1.0.0"):
        try:
            Path(arguments[1]).parents[3].joinpath("killed").touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)  # with half of the shard's arrays written


sys.addaudithook(interfere)
