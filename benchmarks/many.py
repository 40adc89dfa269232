"""Time a shape and peak memory of whole commands, as a store grows tenfold to 200,000 shapes."""

import tempfile
from pathlib import Path
from statistics import median_low

from benchmarks.common import Result, pgitool
from benchmarks.scale import write_folder

COMMANDS = (("sample", "clouds"), ("encode",), ("info",))
REPEATS = 5  # of the small size, whose few seconds vary by half


def run(data, shapes=200_000):
    measure(2)  # compiles the kernels
    start, large = measure(2), measure(shapes)
    smalls = [measure(shapes // 10) for _ in range(REPEATS)]
    for command, *_ in COMMANDS:
        (less, little), (more, much) = median_low(small[command] for small in smalls), large[command]
        idle = start[command][0]
        if command != "info":
            each = [1e3 * (less - idle) / (shapes // 10), 1e3 * (more - idle) / shapes]
            what = f"{command}: time a shape at {shapes:,} ÷ at {shapes // 10:,}"
            detail = f"{each[0]:.3f} ms, then {each[1]:.3f} ms, beside {idle:.1f} s to start"
            yield Result(what, each[1] / each[0], at_most=1.15, detail=detail)
        detail = f"{more:.1f} s; {little:.0f} MB at {shapes // 10:,}"
        yield Result(f"{command}: MB at {shapes:,}", max(little, much), at_most=1000, detail=detail)
    yield Result("files in the store a shape", large["files"] / shapes)
    yield Result("kB in the store a shape", large["bytes"] / shapes / 1e3)


def measure(shapes):
    """Each command's seconds and MB on that many clouds of 1,024 points, and the size of their store."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "clouds").mkdir()
        write_folder(Path(scratch, "clouds"), shapes)
        found = {words[0]: pgitool(*words, "s.zarr", cwd=scratch)[1:] for words in COMMANDS}
        sizes = [file.stat().st_size for file in Path(scratch, "s.zarr").rglob("*") if file.is_file()]
        return found | {"files": len(sizes), "bytes": sum(sizes)}
