"""Read a store's first shape with zarr and NumPy alone, checking it against the store's seals.

python examples/read_with_zarr.py out.zarr
"""

import json
import sys
import zlib

import zarr

store = zarr.open_group(sys.argv[1], mode="r")
header = store.attrs["pgi"]
assert header["version"] == 1


def first_shard(table, path):
    """Zarr reads a missing file as zeros; the seal tells those from data."""
    seal = json.loads(str(store[f"{table}/seal"][0]))
    values = store[path][: seal["rows"]]
    assert not seal["pending"] and zlib.crc32(values.tobytes()) == seal["crc32"][path.split("/")[-1]]
    return values


group = f"pgi/{header['encodings'][-1]}"
assert first_shard(group, f"{group}/digest")[0] == first_shard("shapes", "shapes/digest")[0]  # not stale
image = first_shard(group, f"{group}/image")[0]
points = image.reshape(-1, 3) * store["shapes/scale"][0] + store["shapes/center"][0]
print(store["shapes/name"][0], image.shape, "spans", points.min(axis=0), "to", points.max(axis=0))
