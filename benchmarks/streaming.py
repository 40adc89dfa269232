"""Shuffled batches of images with memory for a quarter of them: a stream, single Zarr reads, and a memmap.

Linux only, and the temporary folder must be on a disk. The cap needs no privileges, as it is kept like this:

- The stream runs in a new process, whose peak resident memory, less what it had after its imports, is a
  result. Each shard is dropped from the page cache as soon as it has been read, and that time counts.
- The memmap keeps a fixed quarter of its file in the page cache, and no cache of that size does better for
  random rows. The rest is dropped after each batch, off the clock. It runs with and without the
  kernel's read-ahead, and the faster counts.
- Single Zarr reads have the whole page cache.

A virtual disk may be cached by its host, for all of them alike.
"""

import mmap
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import zarr

import pgitool
from benchmarks.common import Result
from pgitool.data.stream import BUFFER_SHARE, PgiStream

SHAPES, CLASSES, BATCH = 49_152, 10, 64
IMAGE = (32, 32, 3)
BYTES = SHAPES * 4 * int(np.prod(IMAGE))
CAP = BYTES // 4
SAMPLED_BATCHES = 50  # of the memmap, whose rate does not change through an epoch


def run(data):
    with tempfile.TemporaryDirectory() as scratch:
        yield from compare(*write_data(Path(scratch)))


def compare(store, flat):
    single = single_reads(store)
    capped = max(memmap_rate(flat, CAP, advice) for advice in (mmap.MADV_NORMAL, mmap.MADV_RANDOM))
    cached = memmap_rate(flat, BYTES, mmap.MADV_NORMAL)
    rate, memory, read = in_new_process(store, CAP // 2)
    yield Result("stream, buffer of half the cap: shapes/s", rate, detail=f"{BYTES / 1e6:.0f} MB of images")
    yield Result("  its peak memory ÷ the cap", memory / CAP, at_most=1, detail=f"{memory / 1e6:.0f} MB")
    yield Result("  bytes from the disk ÷ bytes of images", read / BYTES, at_least=0.8)
    yield Result("  ÷ single Zarr reads", rate / single, at_least=10, detail=f"{single:,.0f} shapes/s")
    yield Result("  a capped memmap ÷ it", capped / rate, at_most=3, detail=f"{capped:,.0f} shapes/s")
    yield Result("  a memmap wholly in memory ÷ it", cached / rate, detail=f"{cached:,.0f} shapes/s")
    rate, memory, read = in_new_process(store, int(BUFFER_SHARE * CAP))
    detail = f"{memory / 1e6:.0f} MB; read {read / BYTES:.1f} times the images, to mix the classes"
    yield Result("stream, buffer of an eighth of the cap: shapes/s", rate, detail=detail)


def write_data(folder):
    """A store of bumpy sheets in class folders, and its images as one flat file."""
    rng, store, flat = np.random.default_rng(0), folder / "s.zarr", folder / "images.bin"
    for number in range(SHAPES):
        label, (x, y) = number * CLASSES // SHAPES, rng.random((2, 1024), np.float32)
        (folder / f"clouds/{label}").mkdir(parents=True, exist_ok=True)
        np.save(folder / f"clouds/{label}/{number}.npy", np.c_[x, y, 0.1 * np.sin(label * x + y)])
    pgitool.sample(folder / "clouds", store, method="random")
    shutil.rmtree(folder / "clouds")
    # A layout would take minutes, and makes no image quicker to read.
    with patch("pgitool.encoders.direct.grid_layout", lambda *_: np.arange(1024).reshape(IMAGE[:2])):
        pgitool.encode(store)
    images_of(store)[...].tofile(flat)
    os.sync()  # pages that are not yet written cannot be dropped
    return store, flat


def images_of(store):
    return zarr.open_array(store / "pgi/direct-32/image", mode="r")


def drop(file, start=0):
    with file.open("rb") as opened:
        os.posix_fadvise(opened.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


def single_reads(store):
    images, rows = images_of(store), np.random.default_rng(0).permutation(SHAPES)[:500].tolist()
    for _ in range(2):  # the first fills the page cache
        began = time.perf_counter()
        for row in rows:
            images[row]
    return len(rows) / (time.perf_counter() - began)


def memmap_rate(flat, cached, advice):
    with flat.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        images, seconds = np.frombuffer(mapped, np.float32).reshape(SHAPES, *IMAGE), 0.0
        images[: SHAPES * cached // BYTES].max()
        mapped.madvise(advice)
        for rows in np.random.default_rng(0).permutation(SHAPES).reshape(-1, BATCH)[:SAMPLED_BATCHES]:
            if cached < BYTES:
                mapped.madvise(mmap.MADV_DONTNEED, cached)
                drop(flat, cached)
            began = time.perf_counter()
            images[rows]
            seconds += time.perf_counter() - began
        del images
    return SAMPLED_BATCHES * BATCH / seconds


def in_new_process(store, buffer_bytes):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(stream_epoch, store, buffer_bytes).result()


def stream_epoch(path, buffer_bytes):
    """Shapes per second, with the wait for a full buffer; bytes of memory; bytes from the disk."""
    process, images = psutil.Process(), path / "pgi/direct-32/image"
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, store = process.memory_info().rss, pgitool.open_store(path)
    read_encoded, shard_rows = store.read_encoded, store.encoded_table("direct-32").shard_rows

    def read_and_drop(name, names, rows):
        found = read_encoded(name, names, rows)
        for shard in np.unique(rows // shard_rows):
            drop(images / f"c.{shard}.0.0.0")
        return found

    store.read_encoded = read_and_drop
    stream = PgiStream(store, batch=BATCH, buffer_bytes=buffer_bytes)
    for file in images.glob("c.*"):
        drop(file)
    began, read = time.perf_counter(), process.io_counters().read_bytes
    shapes = sum(len(labels) for _, labels in stream)
    seconds, read = time.perf_counter() - began, process.io_counters().read_bytes - read
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return shapes / seconds, peak - before, read
