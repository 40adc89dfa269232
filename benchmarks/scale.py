"""Time and memory of `sample` as one file grows tenfold."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import Result, pgitool


def run(data):
    cases = (("a mesh", "faces", 500_000, write_mesh), ("a scan", "points", 2_000_000, write_scan))
    for what, unit, size, write in cases:
        found = []
        for count in (size // 100, size, 10 * size):  # the first measures starting up
            with tempfile.TemporaryDirectory() as scratch:
                found.append(pgitool("sample", write(Path(scratch), count), f"{scratch}/s.zarr")[1:])
        (start, _), (small, less), (large, more) = found
        detail = (
            f"{small:.1f} s and {less:.0f} MB, then {large:.1f} s and {more:.0f} MB; {start:.1f} s to start"
        )
        yield Result(
            f"{what}: time at {10 * size:,} ÷ at {size:,} {unit}", large / small, at_most=12, detail=detail
        )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "a.off").write_text("OFF\n1000000000000 1 0\n0 0 0\n")
        _, seconds, memory = pgitool("sample", "a.off", "s.zarr", "--skip-bad", cwd=scratch)
    yield Result(
        "a header that claims 10¹² vertices: MB", memory, at_most=1000, detail=f"{seconds:.2f} s in all"
    )


def terrain(x, y):
    return np.stack([x, y, 0.1 * np.sin(9 * x) * np.cos(7 * y)], axis=-1).reshape(-1, 3).astype("<f4")


def write_ply(path, points, faces):
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    records = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
    records["count"], records["corners"] = 3, faces
    path.write_bytes(header.encode() + points.tobytes() + records.tobytes())
    return path


def write_mesh(folder, faces):
    side = int((faces / 2) ** 0.5) + 1
    corner = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    triangles = (corner + np.array([0, 1, side, 1, side + 1, side])).reshape(-1, 3)
    return write_ply(folder / "a.ply", terrain(*np.indices((side, side)) / side), triangles)


def write_scan(folder, points):
    return write_ply(
        folder / "a.ply", terrain(*np.random.default_rng(0).random((2, points))), np.empty((0, 3))
    )


def write_folder(folder, files):
    rng = np.random.default_rng(0)
    for number in range(files):
        np.save(folder / f"{number}.npy", terrain(*rng.random((2, 1024))))
    return folder
