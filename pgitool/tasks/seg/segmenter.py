"""A trained segmenter, on shapes in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from pgitool.errors import PgiError
from pgitool.geometry.neighbours import nearest
from pgitool.geometry.shapes import Mesh, Shape
from pgitool.geometry.validate import ShapeLike
from pgitool.io.parts import element_count
from pgitool.pipeline.query import Query
from pgitool.tasks.prediction import Predictor
from pgitool.tasks.seg.data import Parts, SegSettings, face_outward
from pgitool.tasks.seg.train import Segmentation
from pgitool.training.trained import one_or_many

NEIGHBOURS = 3  # sampled points that vote on a face or point of the original
BLOCK = 1 << 18  # of those, labelled at once


@dataclass(frozen=True)
class PartLabels:
    category: str
    names: list[str]  # of the category's parts
    labels: np.ndarray  # for each face or point as given or as its file lists it, a place in `names` or -1


class Segmenter(Predictor[SegSettings]):
    task = Segmentation

    @property
    def parts(self) -> Parts:
        """The names of each category's parts, in the order of the network's outputs."""
        return self.settings.parts

    @property
    def module(self) -> nn.Module:
        return self.network if self.model.code is None else self.network.network

    def predict(
        self, shapes: ShapeLike | Sequence[ShapeLike], category: str | None = None, up: str | None = None
    ) -> Any:
        """The `PartLabels` of points, a mesh or a file, in any coordinates; for a list of them, a list."""
        known = self.require_category(category)
        return one_or_many(shapes, lambda some: [self.label(self.query(one, up), known) for one in some])

    def require_category(self, name: str | None) -> str:
        if (known := self.category([name])) is None:
            problem = "needs a category" if name is None else f"knows no category {name!r}"
            raise PgiError(f"{self.path} {problem}", f"choose from {', '.join(self.parts)}")
        return known

    def category(self, names: Iterable[str | None]) -> str | None:
        """The first of `names` that is a category, in any case. None stands for a run's only one."""
        spellings: dict[str | None, str] = {name.lower(): name for name in self.parts}
        spellings |= {name: name for name in self.parts}
        if len(self.parts) == 1:
            (spellings[None],) = self.parts
        found = (spellings.get(name, spellings.get(name and name.lower())) for name in names)
        return next((category for category in found if category is not None), None)

    def label(self, query: Query, category: str) -> PartLabels:
        cloud, names = query.upright, self.parts[category]
        index = np.zeros((1, 1), np.int64) if self.encoder is None else self.encoder([cloud])[0][0]
        cloud = face_outward(cloud[None])[0] if self.settings.outward else cloud
        inputs = cloud.T[..., None], len(cloud), index, list(self.parts).index(category)
        logits = self.logits(np.asarray(part)[None] for part in inputs)[0, :, : len(names)]
        return PartLabels(category, names, _transfer(query, logits.softmax(dim=1).numpy()))


def _transfer(query: Query, chances: np.ndarray) -> np.ndarray:
    """A part for each face or point that the file lists; -1 for those that are no part of the shape."""
    places, rows = _places(query.shape)
    values = np.full(element_count(query.shape), -1)
    for start in range(0, len(places), BLOCK):
        distance, near = nearest(query.points, places[start : start + BLOCK], min(NEIGHBOURS, len(chances)))
        weight = np.square((distance[:, :1] + 1e-300) / (distance + 1e-300)).astype(np.float32)
        values[rows[start : start + BLOCK]] = np.einsum("pk,pkc->pc", weight, chances[near]).argmax(axis=1)
    return values


def _places(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The centre of each face, or each point, and which of the file's it is."""
    places = (
        sum(shape.vertices[corner] for corner in shape.faces.T) / 3
        if isinstance(shape, Mesh)
        else shape.points
    )
    places = np.asarray(places)
    if shape.listed is None:
        return places, np.arange(len(places))
    rows, group, sizes = np.unique(shape.listed.rows, return_inverse=True, return_counts=True)
    return np.stack([np.bincount(group, axis) for axis in places.T], axis=1) / sizes[:, None], rows
