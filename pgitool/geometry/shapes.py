"""What every reader returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Mesh:
    """Triangles in source coordinates. Unused vertices and repeated or flat faces are allowed."""

    vertices: np.ndarray  # [V, 3] float64
    faces: np.ndarray  # [F, 3] integer


@dataclass(frozen=True)
class Cloud:
    """Finite points in source coordinates."""

    points: np.ndarray  # [P, 3] float64
    normals: np.ndarray | None = None  # [P, 3] float32, unit length
    colors: np.ndarray | None = None  # [P, 3] uint8


Shape = Mesh | Cloud
