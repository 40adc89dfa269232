"""Frames and curved sheets fitted to each pixel's neighbours.

Components come first and pixels last, [3, K, P], so that every operation runs along contiguous memory.
"""

import torch
from torch import Tensor


def unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(0) + 1e-30).rsqrt()


def side_of(values: Tensor) -> Tensor:
    """The sign, but never zero."""
    return torch.ones_like(values[:1]).copysign(values)


def gathered(table: Tensor, rows: Tensor) -> Tensor:
    """Columns `rows` of a [C, P] table, as [C, *rows.shape]."""
    return table.gather(1, rows.reshape(1, -1).expand(len(table), -1)).view(-1, *rows.shape)


def into(frames: Tensor, vectors: Tensor) -> Tensor:
    """[3, ...] vectors in the coordinates of [3 axes, 3, ...] frames."""
    return (frames[:, 0] * vectors[0]).addcmul_(frames[:, 1], vectors[1]).addcmul_(frames[:, 2], vectors[2])


def out_of(frames: Tensor, vectors: Tensor) -> Tensor:
    return into(frames.transpose(0, 1), vectors)


def plane_normals(offsets: Tensor) -> Tensor:
    """The direction, [3, P], in which each pixel's nearer neighbours spread least."""
    weights = (-0.6 * offsets.square().sum(0)).softmax(0)
    centred = offsets - (offsets * weights).sum(1, keepdim=True)
    spread = (centred[:, None] * (centred * weights)).sum(2)  # [3, 3, P]
    spread = spread / (spread.square().sum((0, 1)).sqrt() + 1e-30)
    spread = spread + 1e-4 * torch.eye(3, device=spread.device)[..., None]
    # Powers of the adjugate single out the smallest eigenvalue at a fraction of an eigensolver's cost.
    power = torch.linalg.cross(spread.roll(-1, 0), spread.roll(-2, 0), dim=1)
    for _ in range(4):
        power = power / (power[0, 0] + power[1, 1] + power[2, 2])
        power = (power[:, :, None] * power).sum(1)
    column = power.diagonal().argmax(1)
    return unit(power.gather(0, column.expand(1, 3, -1))[0])


def frames_about(normals: Tensor, offsets: Tensor, others: Tensor) -> Tensor:
    """Frames, [3, 3, P], that show like neighbourhoods alike, given the neighbours' normals `others`.

    The neighbours lie below, and x is the way in which the normals turn most: towards a crease, round a tube.
    """
    normals = normals * side_of(-(offsets.sum(1) * normals).sum(0))
    x, y, z = normals
    sign = side_of(z)  # Duff et al., "Building an orthonormal basis, revisited"
    a = -1 / (sign + z)
    first = torch.stack([1 + sign * x * x * a, sign * x * y * a, -sign * x])
    second = torch.stack([x * y * a, sign + y * y * a, -y])
    u, v = into(torch.stack([first, second])[:, :, None], others)
    angle = 0.5 * torch.atan2(2 * (u * v).sum(0), (u * u - v * v).sum(0))
    cos, sin = angle.cos(), angle.sin()
    tangents = torch.stack([cos * first + sin * second, cos * second - sin * first])
    turning = (offsets * (u * u + v * v + 1e-3)).sum(1)
    return torch.cat([tangents * side_of((tangents * turning).sum(1, keepdim=True)), normals[None]])


def height(sheets: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """c · (1, x, y, x², xy, y²) for [6, ...] coefficients c."""
    c = sheets.unbind()
    return c[0] + x * (c[1] + x * c[3] + y * c[4]) + y * (c[2] + y * c[5])


def fit_sheets(local: Tensor, weights: Tensor, stiffness: Tensor) -> Tensor:
    """Weighted ridge regression of z on x and y, for [K, P] weights and [P, 6] penalties. Returns [6, P]."""
    x, y, z = local
    terms = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y, z]).permute(2, 0, 1).contiguous()
    sums = (terms[:, :6] * weights.T[:, None]) @ terms.transpose(1, 2)  # [P, 6, 7]
    return torch.linalg.solve_ex(sums[..., :6] + stiffness.diag_embed(), sums[..., 6])[0].T.contiguous()
