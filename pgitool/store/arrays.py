"""A column as a Zarr array in which one shard of rows is one file."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore, MemoryStore

from pgitool.files import write_whole
from pgitool.store.format import CHUNK_BYTES, Column, rows_within

CODECS = (ZstdCodec(level=1), Crc32cCodec())


class ShardedArray:
    def __init__(self, root: Path, column: Column, shard_rows: int) -> None:
        self.column, self.shard_rows = column, shard_rows
        self.folder = root / column.path
        self.wide = column.row_bytes > 64  # narrow columns are one chunk a shard and need no index
        self._opened: Any = None

    def exists(self) -> bool:
        return (self.folder / "zarr.json").exists()

    def file(self, shard: int) -> Path:
        return self.folder / ".".join(["c", str(shard), *"0" * len(self.column.shape)])

    def declare(self, rows: int) -> None:
        """Write the metadata for `rows` rows. This makes, grows or mends the array and touches no data."""
        column = self.column
        made: dict[str, Any] = {}
        wide = self.wide
        chunk_rows = rows_within(CHUNK_BYTES, column.row_bytes, self.shard_rows) if wide else self.shard_rows
        zarr.create_array(
            MemoryStore(made),
            shape=(rows, *column.shape),
            dtype=column.dtype,
            fill_value=column.fill,
            chunks=(chunk_rows, *column.shape),
            shards=(self.shard_rows, *column.shape) if wide else None,
            compressors=CODECS,
            chunk_key_encoding={"name": "default", "separator": "."},
        )
        metadata = made["zarr.json"].to_bytes()
        if not self.exists() or (self.folder / "zarr.json").read_bytes() != metadata:
            write_whole(self.folder / "zarr.json", metadata)
        self._opened = None

    def read(self, shard: int, rows: int) -> np.ndarray | None:
        """The first `rows` rows of a shard, or None if its file or the metadata is missing or damaged."""
        start = shard * self.shard_rows
        try:
            if not self.file(shard).stat().st_size:  # Zarr would read an empty or missing file as fill values
                return None
            values = self._array()[start : start + rows]
        except (PermissionError, MemoryError):
            raise
        except Exception:  # each codec, and the metadata parser, has errors of its own
            return None
        expected = self.column.blank(0)
        return (
            values if (values.shape, values.dtype) == ((rows, *self.column.shape), expected.dtype) else None
        )

    def write(self, shard: int, values: np.ndarray) -> None:
        start = shard * self.shard_rows
        try:
            self._array()[start : start + len(values)] = values
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.file(shard))) from error

    def _array(self) -> Any:
        if self._opened is None:
            array = zarr.open_array(LocalStore(self.folder), mode="r+", zarr_format=3)
            self._opened = array.with_config({"write_empty_chunks": True})
        return self._opened


def write_bytes(folder: Path, data: bytes) -> None:
    """Keep `data` as a one-dimensional array of bytes."""
    values = np.frombuffer(data, np.uint8)
    zarr.create_array(
        LocalStore(folder), data=values, chunks=values.shape, compressors=CODECS, overwrite=True
    )


def read_bytes(folder: Path) -> bytes | None:
    try:
        return np.asarray(zarr.open_array(LocalStore(folder, read_only=True), mode="r")[...]).tobytes()
    except Exception:  # as in `ShardedArray.read`
        return None
