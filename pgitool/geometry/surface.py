"""The surface of a mesh: its distinct faces, and points drawn on them by area."""

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.jit import inner, kernel
from pgitool.geometry.shapes import Mesh

GOLDEN = 0.6180339887498949


class Surface:
    """The faces of `mesh` that have area, each once however often, or through whichever vertices, listed."""

    def __init__(self, mesh: Mesh) -> None:
        self.vertices = np.ascontiguousarray(mesh.vertices, dtype=np.float64)  # [V, 3]
        self.faces = np.ascontiguousarray(mesh.faces, dtype=np.int64)  # [F, 3], as listed
        if self.vertices.shape[1:] != (3,) or self.faces.shape[1:] != (3,):
            raise ShapeError("a mesh needs vertices of shape (V, 3) and triangles of shape (F, 3)")
        if self.faces.size and not 0 <= self.faces.min() <= self.faces.max() < len(self.vertices):
            raise ShapeError(f"a face uses a vertex outside the {len(self.vertices)} that the mesh has")
        bits = (self.vertices + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
        table = np.zeros(1 << (2 * len(self.faces)).bit_length(), np.uint64)
        kept, running = np.empty(len(self.faces), np.int64), np.empty(len(self.faces))
        count = _distinct_faces(self.vertices, bits, self.faces, table, kept, running)
        self.kept = kept[:count]  # rows of `faces`
        self._running_area = running[:count]
        self.area = float(running[count - 1]) if count else 0.0
        if not 0 < self.area < np.inf:
            raise ShapeError("the mesh's area is zero or not finite; check its vertices and faces")

    def scatter(self, count: int, rng: np.random.Generator, even: bool) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` points by area, in face order: [count, 3] positions and each one's row of `faces`.

        They are independent, or with `even` stratified, which leaves smaller gaps for the same count.
        """
        steps = np.arange(count, dtype=np.float64)
        if even:
            along, across = (steps + rng.random(count)) / count, steps * GOLDEN + rng.random()
        else:
            along, across = np.sort(rng.random(count)), rng.random(count)
        points, face = np.empty((count, 3)), np.empty(count, np.int64)
        _place(self.vertices, self.faces, self.kept, self._running_area, along, across, points, face)
        return points, face

    def normals(self, face: np.ndarray) -> np.ndarray:
        """Unit normals of these rows of `faces`, as [len(face), 3] float32."""
        normals = np.empty((len(face), 3), np.float32)
        _face_normals(self.vertices, self.faces, face, normals)
        return normals


@inner
def _cross(vertices: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float, float]:
    """(b - a) × (c - a) and its length."""
    x, y, z = vertices[a, 0], vertices[a, 1], vertices[a, 2]
    ux, uy, uz = vertices[b, 0] - x, vertices[b, 1] - y, vertices[b, 2] - z
    vx, vy, vz = vertices[c, 0] - x, vertices[c, 1] - y, vertices[c, 2] - z
    x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    return x, y, z, np.sqrt(x * x + y * y + z * z)


@inner
def _mix(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _distinct_faces(
    vertices: np.ndarray,
    bits: np.ndarray,
    faces: np.ndarray,
    table: np.ndarray,
    kept: np.ndarray,
    running: np.ndarray,
) -> int:
    corner = np.empty(len(vertices), np.uint64)
    for v in range(len(vertices)):
        corner[v] = _mix(_mix(_mix(bits[v, 0] + np.uint64(1)) + bits[v, 1]) + bits[v, 2])
    mask = np.uint64(len(table) - 1)
    count, area = 0, 0.0
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        key = (corner[a] + corner[b] + corner[c]) | np.uint64(1)  # a sum ignores the corners' order
        slot = (key >> np.uint64(1)) & mask
        while table[slot] != 0 and table[slot] != key:
            slot = (slot + np.uint64(1)) & mask
        if table[slot] == key:
            continue
        table[slot] = key
        twice = _cross(vertices, a, b, c)[3]
        if twice != 0:
            area += 0.5 * twice
            kept[count], running[count] = f, area
            count += 1
    return count


@kernel
def _place(
    vertices: np.ndarray,
    faces: np.ndarray,
    kept: np.ndarray,
    running: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    points: np.ndarray,
    face: np.ndarray,
) -> None:
    k, before = 0, 0.0
    for i in range(len(along)):
        area = along[i] * running[-1]
        while running[k] < area and k + 1 < len(running):
            before = running[k]
            k += 1
        # The share of this face's area that is used up is itself uniform, and stratified if `along` is.
        reach = np.sqrt((area - before) / (running[k] - before))
        side = across[i] - np.floor(across[i])
        f = kept[k]
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        for axis in range(3):
            origin = vertices[a, axis]
            edge = (1 - side) * (vertices[b, axis] - origin) + side * (vertices[c, axis] - origin)
            points[i, axis] = origin + reach * edge
        face[i] = f


@kernel
def _face_normals(vertices: np.ndarray, faces: np.ndarray, face: np.ndarray, normals: np.ndarray) -> None:
    for i in range(len(face)):
        x, y, z, length = _cross(vertices, faces[face[i], 0], faces[face[i], 1], faces[face[i], 2])
        normals[i, 0], normals[i, 1], normals[i, 2] = x / length, y / length, z / length
