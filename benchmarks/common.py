"""Timing and reporting. Each benchmark module has `run(data)`, which yields `Result`s."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Result:
    what: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self):
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self):
        bounds = [f"{sign} {b:g}" for sign, b in (("≥", self.at_least), ("≤", self.at_most)) if b is not None]
        verdict = "" if not bounds else "ok" if self.met else "MISSED"
        return (
            f"{self.what:<62} {self.value:>8.4g}  {' '.join(bounds):<8} {verdict:<6}  {self.detail}".rstrip()
        )


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def timed(function, repeats=3):
    """The result of `function` and its shortest time in seconds, after one call to warm it up."""
    return function(), min(seconds(function) for _ in range(repeats))


def timed_command(*words, cwd=None):
    """Run `python *words`: its stdout, its seconds and the peak MB resident in it and its children."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began, looked, peak = time.perf_counter(), -1.0, 0
        process = psutil.Popen([sys.executable, *map(str, words)], stdout=out, stderr=errors, cwd=cwd)
        while process.poll() is None:
            if (now := time.perf_counter()) - looked > 0.5:  # finding them reads every process's entry
                family, looked = [process, *process.children()], now
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.01)
        seconds = time.perf_counter() - began
        out.seek(0), errors.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(errors.read())
        return out.read(), seconds, peak / 1e6


def pgitool(*words, cwd=None):
    return timed_command("-m", "pgitool", *words, cwd=cwd)
