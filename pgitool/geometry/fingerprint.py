"""A few numbers that a shape keeps in any format, scale, position and tessellation.

They are its moments of degree 2 to 4, integrated exactly over a mesh's area or averaged over a cloud's
points. Rounding moves them a little, so `geometry.copies` matches them with a tolerance.
"""

from itertools import combinations_with_replacement

import numpy as np

from pgitool.geometry.frames import TO_Z_UP
from pgitool.geometry.jit import kernel
from pgitool.geometry.shapes import Cloud, Mesh, Shape
from pgitool.geometry.surface import Surface

MONOMIALS = [axes for degree in range(5) for axes in combinations_with_replacement(range(3), degree)]
"""Each as the axes that it multiplies: (0, 0, 2) is x²z."""
SIZE, AREA, MOMENTS = 0, 1, slice(2, None)  # places in a fingerprint
STORED = MONOMIALS[4:]
WIDTH = 2 + len(STORED)

_DEGREES = np.array([len(axes) for axes in MONOMIALS])
_FACTORS = np.array([(MONOMIALS.index(axes[:-1]), axes[-1]) for axes in MONOMIALS[1:]])
_RADIUS_4 = [MONOMIALS.index(tuple(sorted((a, a, b, b)))) for a in range(3) for b in range(3)]
_BLOCK = 64  # points that go through the vector units together

# Dunavant's six-point rule, which is exact to degree 4: three barycentric coordinates and a weight each.
_RULE = np.array(
    [
        [*np.roll([1 - 2 * a, a, a], shift), weight]
        for a, weight in ((0.445948490915965, 0.223381589678011), (0.091576213509771, 0.109951743655322))
        for shift in range(3)
    ]
)
_CENTROID = np.array([[1 / 3, 1 / 3, 1 / 3, 1]])
_NO_FACES = np.empty((0, 3), np.int64)


def fingerprint(shape: Shape | Surface, up: int = 2) -> np.ndarray:
    """[WIDTH] float32, with the axis `up` turned to z; all zero for a shape with no extent.

    It holds the logarithm of the radius r, where r⁴ is the mean fourth power of the distance from the
    centroid, the logarithm of area / r² (0 for a cloud), and the central moments `STORED` in units of r.
    """
    if isinstance(shape, Mesh):
        shape = Surface(shape)
    if isinstance(shape, Cloud):
        points, faces, rules = np.ascontiguousarray(shape.points, np.float64), _NO_FACES, (_CENTROID,) * 2
    else:
        points, faces, rules = shape.vertices, shape.faces[shape.kept], (_CENTROID, _RULE)
    origin, turn = points[faces[0, 0] if len(faces) else 0], TO_Z_UP[up].astype(np.float64)
    with np.errstate(all="ignore"):
        sums = _integrate(points, faces, rules[0], origin, turn, _FACTORS[:3]).sum(axis=1)
        center = origin + sums[1:] / sums[0] @ turn
        sums = _integrate(points, faces, rules[1], center, turn, _FACTORS).sum(axis=1)
        radius = (sums[_RADIUS_4].sum() / sums[0]) ** 0.25
        area = np.log(sums[0] / radius**2) if len(faces) else 0.0
        found = np.array([np.log(radius), area, *(sums / sums[0] / radius**_DEGREES)[4:]], np.float32)
    return found if np.isfinite(found).all() else np.zeros(WIDTH, np.float32)


@kernel
def _integrate(
    points: np.ndarray,
    faces: np.ndarray,
    rule: np.ndarray,
    center: np.ndarray,
    turn: np.ndarray,
    factors: np.ndarray,
) -> np.ndarray:
    """Partial sums [monomials, _BLOCK] over the faces, or without any over the points."""
    count, corners = (len(faces), 3) if len(faces) else (len(points), 1)
    sums, terms = np.zeros((len(factors) + 1, _BLOCK)), np.zeros((len(factors) + 1, _BLOCK))
    at, node, weight = np.zeros((9, _BLOCK)), np.zeros((3, _BLOCK)), np.zeros(_BLOCK)
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        for i in range(size):
            for corner in range(corners):
                v = faces[start + i, corner] if corners == 3 else start + i
                x, y, z = points[v, 0] - center[0], points[v, 1] - center[1], points[v, 2] - center[2]
                for axis in range(3):
                    at[3 * corner + axis, i] = turn[axis, 0] * x + turn[axis, 1] * y + turn[axis, 2] * z
        for i in range(size):
            ux, uy, uz = at[3, i] - at[0, i], at[4, i] - at[1, i], at[5, i] - at[2, i]
            vx, vy, vz = at[6, i] - at[0, i], at[7, i] - at[1, i], at[8, i] - at[2, i]
            x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
            weight[i] = 0.5 * np.sqrt(x * x + y * y + z * z) if corners == 3 else 1.0
        for k in range(len(rule)):
            a, b, c = (rule[k, 0], rule[k, 1], rule[k, 2]) if corners == 3 else (1.0, 0.0, 0.0)
            for axis in range(3):
                for i in range(size):
                    node[axis, i] = a * at[axis, i] + b * at[3 + axis, i] + c * at[6 + axis, i]
            for i in range(size):
                terms[0, i] = weight[i] * rule[k, 3]
                sums[0, i] += terms[0, i]
            for m in range(len(factors)):
                lower, factor, term, total = (
                    terms[factors[m, 0]],
                    node[factors[m, 1]],
                    terms[m + 1],
                    sums[m + 1],
                )
                for i in range(size):
                    term[i] = lower[i] * factor[i]
                    total[i] += term[i]
    return sums
