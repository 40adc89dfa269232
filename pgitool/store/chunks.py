"""The bytes of one shard's file, as Zarr's codecs lay them out.

Zarr's own pipeline takes about a millisecond a call, under the GIL, and a shard has twenty arrays.
"""

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, zstd

from pgitool.store.format import CHUNK_BYTES, Column, rows_within

ABSENT = 2**64 - 1  # in the index of a Zarr shard


class Layout:
    """How `shard_rows` rows of `column` make a file: one chunk, or for a wide column chunks and an index."""

    def __init__(self, column: Column, shard_rows: int) -> None:
        self.column, self.shard_rows = column, shard_rows
        self.wide = column.row_bytes > 64
        self.chunk_rows = rows_within(CHUNK_BYTES, column.row_bytes, shard_rows) if self.wide else shard_rows
        # Level 1's entropy coding saves under a tenth on coordinates, and reads several times slower.
        self.level = -1 if self.wide else 1
        self._dtype = None if column.dtype is str else np.dtype(column.dtype).newbyteorder("<")

    def encode(self, values: np.ndarray) -> bytes:
        step = self.chunk_rows
        chunks = [self._pack(values[at : at + step]) for at in range(0, len(values), step)]
        if self.wide:
            index = np.full((self.shard_rows // step, 2), ABSENT, "<u8")  # offsets and lengths
            lengths = np.array([len(chunk) + 4 for chunk in chunks])
            index[: len(chunks)] = np.column_stack([lengths.cumsum() - lengths, lengths])
            chunks.append(index.tobytes())
        return b"".join(piece for chunk in chunks for piece in (chunk, _crc32c(chunk)))

    def decode(self, data: bytes, rows: int) -> np.ndarray:
        """The first `rows` rows. Raises ValueError, or Zstd's RuntimeError, if `data` is damaged."""
        file, step = np.frombuffer(data, np.uint8), self.chunk_rows
        if not self.wide:
            plain = zstd.decompress(_checked(file))
            if self._dtype is None:
                return VLenUTF8().decode(plain).reshape(step)[:rows].astype(np.dtypes.StringDType())
            return np.frombuffer(plain, self._dtype).reshape(step, *self.column.shape)[:rows].copy()
        index = _checked(file[-16 * (self.shard_rows // step) - 4 :]).view("<u8").reshape(-1, 2).tolist()
        chunks = np.empty((-(-rows // step), step, *self.column.shape), self._dtype)
        for chunk, (offset, length) in zip(chunks, index[: len(chunks)], strict=True):
            if offset == ABSENT:
                chunk[...] = self.column.fill
            else:
                zstd.decompress(_checked(file[offset : offset + length]), chunk)
        return chunks.reshape(-1, *self.column.shape)[:rows]

    def _pack(self, values: np.ndarray) -> bytes:
        if len(values) < self.chunk_rows:
            values = np.concatenate([values, self.column.blank(self.chunk_rows - len(values))])
        if self._dtype is None:
            return zstd.compress(VLenUTF8().encode(values.astype(object)), self.level)
        return zstd.compress(np.ascontiguousarray(values, self._dtype), self.level)


def _crc32c(data: bytes | np.ndarray) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")


def _checked(data: np.ndarray) -> np.ndarray:
    if len(data) <= 4 or _crc32c(data[:-4]) != data[-4:].tobytes():
        raise ValueError("the checksum differs")
    return data[:-4]
