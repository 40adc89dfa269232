"""What every reader returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Listed(NamedTuple):
    """How a shape differs from its file's list, where polygons were cut up or points dropped."""

    rows: np.ndarray  # for each triangle or point, the face or point of the file that it came from
    size: int  # of the file's list


class Labels(NamedTuple):
    """Part labels for the faces or points that a file lists, or with `on_vertices` for a mesh's vertices."""

    values: np.ndarray  # places in `names`, or -1
    names: list[str]
    on_vertices: bool = False


@dataclass(frozen=True)
class Mesh:
    """Triangles in source coordinates. Unused vertices and repeated or flat faces are allowed."""

    vertices: np.ndarray  # [V, 3] float64
    faces: np.ndarray  # [F, 3] integer
    listed: Listed | None = None
    labels: Labels | None = None


@dataclass(frozen=True)
class Cloud:
    """Finite points in source coordinates."""

    points: np.ndarray  # [P, 3] float64
    normals: np.ndarray | None = None  # [P, 3] float32, unit length
    colors: np.ndarray | None = None  # [P, 3] uint8
    listed: Listed | None = None
    labels: Labels | None = None


Shape = Mesh | Cloud
