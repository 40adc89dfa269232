"""16-bit RGB PNG, which Pillow cannot write."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
DEPTH, TRUECOLOUR = 16, 2


def png_bytes(pixels: np.ndarray, text: dict[str, str]) -> bytes:
    """A file of [H, W, 3] uint16 `pixels`, with Latin-1 `text` by keyword."""
    height, width, _ = pixels.shape
    lines = np.zeros((height, 1 + 6 * width), np.uint8)  # each starts with its filter: none
    lines[:, 1:] = np.ascontiguousarray(pixels, ">u2").reshape(height, -1).view(np.uint8)
    chunks = [
        (b"IHDR", struct.pack(">IIBB3x", width, height, DEPTH, TRUECOLOUR)),
        *((b"tEXt", f"{keyword}\0{value}".encode("latin-1")) for keyword, value in text.items()),
        (b"IDAT", zlib.compress(lines.tobytes())),
        (b"IEND", b""),
    ]
    return SIGNATURE + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )
