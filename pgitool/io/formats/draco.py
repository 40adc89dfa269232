"""Draco's compressed meshes and clouds, through DracoPy."""

from pathlib import Path
from typing import Any

import DracoPy
from DracoPy import AttributeType

from pgitool.geometry.shapes import Shape
from pgitool.io.assembly import array_shape
from pgitool.io.options import ReadOptions
from pgitool.io.problems import decoding


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    with decoding("Draco data"):
        decoded = decode(data)
        by_type = {found["attribute_type"]: found["data"] for found in reversed(decoded.attributes)}
        generic = {
            found["name"] or f"attribute_{found['unique_id']}": found["data"]
            for found in decoded.attributes
            if found["attribute_type"] == AttributeType.GENERIC
        }
        points, normals = by_type[AttributeType.POSITION], by_type.get(AttributeType.NORMAL)
        faces = getattr(decoded, "faces", None)
        return array_shape(
            points.reshape(len(points), 3), faces, None, normals, by_type.get(AttributeType.COLOR), generic
        )


def decode(data: bytes) -> Any:
    return DracoPy.decode(data)
