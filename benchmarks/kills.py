"""Kill `sample`, `encode` and `train` at random moments; the same command must then give the same result."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import Result, pgitool

SAMPLE = ("sample", "meshes", "out.zarr")
STAGES = {  # in order: the command, and its share of the 100 kills
    "sample": (SAMPLE, 25),
    "encode": (("encode", "out.zarr"), 20),
    "sample after changes": (SAMPLE, 20),
    "encode after changes": (("encode", "out.zarr"), 10),
    "train": (("train", "cls", "out.zarr", "--epochs", "2"), 10),
    "sample --overwrite": ((*SAMPLE, "--points", "512", "--overwrite"), 15),
}
OUTPUTS = ("out.zarr", "runs", ".out.zarr.pgitool-new", ".out.zarr.pgitool-old")


def run(data):
    rng, slowest = np.random.default_rng(0), 0.0
    files = sorted((data / "modelnet40-points").glob("[ab]*/test/*.npy"))
    with tempfile.TemporaryDirectory() as scratch:
        work, before = Path(scratch, "work"), Path(scratch, "before")
        for number, file in enumerate(files):
            folder = work / "meshes" / file.parts[-3]
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / f"{number}.npy")
        for stage, (words, kills) in STAGES.items():
            if stage == "sample after changes":
                change(work / "meshes")
            copy_outputs(work, before)
            busy = working_seconds(words, work)
            unbroken, same, done = fingerprint(work), 0, 0
            while done < kills:
                copy_outputs(before, work)
                stop = signal.SIGINT if done % 5 == 4 else signal.SIGKILL
                waited = interrupt(words, work, rng.uniform(0, busy), stop)
                if waited is None:
                    continue
                slowest = max(slowest, waited)
                pgitool(*words, cwd=work)
                same, done = same + (fingerprint(work) == unbroken), done + 1
            yield Result(f"{stage}: kills survived, of {kills}", same, kills)
    yield Result("seconds to stop after Ctrl-C, at most", slowest, at_most=2)


def change(meshes):
    files = sorted(meshes.rglob("*.npy"))
    for file in files[::7]:
        np.save(file, np.load(file) * [1, 1, 0.5])
    for file in files[3::50]:
        file.rename(file.with_stem(f"moved-{file.stem}"))


def copy_outputs(source, target):
    for name in OUTPUTS:
        shutil.rmtree(target / name, ignore_errors=True)
        if (source / name).exists():
            shutil.copytree(source / name, target / name)


def fingerprint(work):
    """The bytes of every file of the store, and the weights of the last run."""
    files = [*(work / "out.zarr").rglob("*"), *sorted(work.glob("runs/*/model.safetensors"))[-1:]]
    store = {file: file.read_bytes() for file in files if file.is_file() and file.name != "lock"}
    return {file.name if file.suffix == ".safetensors" else file: data for file, data in store.items()}


def started(words, work):
    """The running command, once it has taken a lock: until then it has changed nothing."""

    def locks():
        return [*work.glob("*/shapes/seal/lock"), *work.glob("runs/*/.lock")]

    for stale in locks():
        stale.unlink()
    command = [sys.executable, "-m", "pgitool", *words]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    process = subprocess.Popen(
        command, cwd=work, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=heed
    )
    while not locks() and process.poll() is None:
        time.sleep(0.005)
    return process


def working_seconds(words, work):
    process = started(words, work)
    began = time.perf_counter()
    assert process.wait() == 0
    return time.perf_counter() - began


def interrupt(words, work, delay, stop):
    """The seconds that the command took to die, or None if it ended first."""
    process = started(words, work)
    time.sleep(delay)
    process.send_signal(stop)
    began = time.perf_counter()
    return time.perf_counter() - began if process.wait() else None
