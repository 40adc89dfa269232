"""The values that one file gives a store's rows."""

import hashlib
import json
import math
import zlib
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pgitool.geometry.colors import sampled_attributes
from pgitool.geometry.fingerprint import fingerprint
from pgitool.geometry.frames import normalise
from pgitool.geometry.sampling import sample_shape
from pgitool.geometry.shapes import Cloud, Mesh
from pgitool.geometry.strays import find_strays
from pgitool.geometry.surface import Surface
from pgitool.io.labelling import unused_label_fields
from pgitool.io.options import DEFAULT_OPTIONS, ReadOptions
from pgitool.io.parts import LabelFile, read_labels_of, sampled_labels
from pgitool.io.problems import blaming
from pgitool.io.read import load_shape
from pgitool.pipeline.plan import storable
from pgitool.settings import Sampling
from pgitool.store.format import Rows, Status

READERS_REVISION = 1  # raise it when the readers give other results, so that stored rows are read again


@cache
def reading_key(options: ReadOptions) -> int:
    return zlib.crc32(json.dumps([READERS_REVISION, *astuple(options)]).encode()) or 1


class ShapeFile:
    """A shape and its labels, read once for all its draws."""

    def __init__(
        self, path: Path, item: int, label_file: LabelFile | None, options: ReadOptions, up: int
    ) -> None:
        self.path, self.options, self.up = path, options, up
        read, self.hash = load_shape(path, item, options)
        self.labels = read_labels_of(read, label_file)
        self.parts_hash = label_file.hash if label_file else self.hash
        with blaming(path):
            self.shape = (
                _without_strays(read) if isinstance(read, Cloud) and not options.keep_strays else read
            )
            self.surface = Surface(self.shape) if isinstance(self.shape, Mesh) else self.shape
            clean = self.shape is read
            unused = [] if label_file or options.parts else unused_label_fields(self.shape)
            self.values: dict[str, Any] = {
                "status": Status.GOOD,
                "hash": self.hash,
                "up": up,
                "reading": reading_key(options),
                "unused_fields": storable("\n".join(unused)),
                "fingerprint": fingerprint(self.surface if clean else read, up, clean),
            }

    @property
    def left_out(self) -> dict[str, int]:
        """Points, by cause."""
        return self.shape.dropped if isinstance(self.shape, Cloud) else {}

    def gives_as_before(self, data: Rows, row: int) -> bool:
        """Whether a row of a release that recorded no `reading` is a fair sample of this mesh as it is."""
        mesh = self.shape
        return (
            isinstance(mesh, Mesh)
            and isinstance(self.surface, Surface)
            and not data["reading"][row]
            and self.options == DEFAULT_OPTIONS
            and math.isclose(self.surface.area, data["area"][row])
            and bool(data["parts_hash"][row]) == (self.labels is not None)
            and all(layer is None for layer in (mesh.colors, mesh.face_colors, mesh.textures, mesh.intensity))
        )

    def sampled(self, sampling: Sampling, draw: int) -> dict[str, Any]:
        """The row of one draw, with `part` counted within `labels.names`."""
        with blaming(self.path):
            seed = sampling.seed, draw
            sample = sample_shape(self.surface, sampling.points, sampling.method, seed, keep_strays=True)
            xyz, center, scale = normalise(sample.points[: sample.count])
            colors, intensity = sampled_attributes(self.shape, sample)
            parts = None if self.labels is None else sampled_labels(self.shape, self.labels, sample)
        values = self.values | {"center": center, "scale": scale, "area": sample.area, "count": sample.count}
        values["xyz"] = xyz if sample.count == len(sample.points) else np.resize(xyz, sample.points.shape)
        for name, found in (("normal", sample.normals), ("color", colors), ("intensity", intensity)):
            if found is not None:
                values |= {name: found, f"has_{name}": True}
        if parts is not None and (parts >= 0).any():
            values |= {"part": parts, "parts_hash": self.parts_hash}
        digest = hashlib.sha256(bytes([self.up]) + xyz.tobytes())
        if sample.normals is not None:
            digest.update(sample.normals.tobytes())
        values["digest"] = int.from_bytes(digest.digest()[:8], "little") or 1
        return values


def _without_strays(cloud: Cloud) -> Cloud:
    if not len(strays := find_strays(cloud.points)):
        return cloud
    return cloud.without(np.bincount(strays, minlength=len(cloud.points)) > 0, "stray")
