"""The wait before any work: each `--help`, and the compilation on a command's first run."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks.common import Result, timed
from pgitool.cli.main import cli

EXAMPLES = Path(__file__).parents[1] / "examples"
# Runs a command, and prints the seconds for which Numba held its lock: compiling, and loading its cache.
METERED = """
from numba.core.event import install_timer
from pgitool.cli.main import main
held = [0.0]
with install_timer("numba:compiler_lock", held.append):
    try:
        main()
    except SystemExit as stop:
        assert not stop.code
print(held[-1])
"""
NEW_USER = ("sample meshes s.zarr", "encode --mode on-io", "train cls --epochs 1", "eval pu")
FIRST_RUNS = (
    "sample meshes s.zarr",
    "encode",
    "encode --mode on-io",
    "encode --mode off-io",
    "train cls --epochs 1",
    "predict cls meshes/mug/test",
    "show --view upsampling --count 1",
    "export --format npz",
    "upsample export/mug/test/mug_0003.npz dense/mug_0003.ply",
    "compare dense export/mug/test --meshes meshes/mug/test --metrics p2f,cd,hd,uniformity",
    "eval pu",
)


def commands(command=cli, words=()):
    yield words
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*words, name))


def python(*words, **options):
    return subprocess.run([sys.executable, *words], check=True, capture_output=True, text=True, **options)


def helps():
    ratios = {}
    for words in commands():
        bare = timed(lambda: python("-c", "import click"), 5)[1]  # each time, as the machine's load changes
        seconds = timed(lambda words=words: python("-m", "pgitool", *words, "--help"), 5)[1]
        ratios[" ".join(("pgitool", *words))] = seconds / bare, f"{1e3 * seconds:.0f} ms"
    slowest = max(ratios, key=ratios.get)
    for name, what in ("pgitool", "pgitool --help"), (slowest, f"slowest --help ({slowest})"):
        yield Result(f"{what} ÷ import click", ratios[name][0], at_most=3, detail=ratios[name][1])


def first_runs(lines, shared):
    """Each command with an empty cache, or with `shared` with what those before it left there."""
    with tempfile.TemporaryDirectory() as scratch:
        python(EXAMPLES / "make_shapes.py", "meshes", "--per-class", "4", cwd=scratch)
        for number, command in enumerate(lines):
            cache = os.environ | {"NUMBA_CACHE_DIR": f"{scratch}/.{0 if shared else number}"}
            began = time.perf_counter()
            words = python("-c", METERED, *command.split(), cwd=scratch, env=cache).stdout.split()
            what = f"compiling {'in turn' if shared else 'alone'}, s: {command[:38]}"
            yield Result(what, float(words[-1]), at_most=15, detail=f"of {time.perf_counter() - began:.1f} s")


def run(data):
    yield from helps()
    yield from first_runs(NEW_USER, shared=True)
    yield from first_runs(FIRST_RUNS, shared=False)
