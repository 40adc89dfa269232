"""Which columns of a table of points are positions, normals and colours."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Cloud
from pgitool.io.checks import lengths, make_cloud

# Names as `_plain` leaves them.
_POSITIONS = (
    "x y z",
    "px py pz",
    "posx posy posz",
    "positionx positiony positionz",
    "pointx pointy pointz",
    "points0 points1 points2",
    "coordx coordy coordz",
    "xcoord ycoord zcoord",
    "xcoordinate ycoordinate zcoordinate",
    "easting northing elevation",
    "easting northing height",
    "easting northing z",
    "e n z",
)
_NORMALS = ("nx ny nz", "normalx normaly normalz", "normalsx normalsy normalsz", "normals0 normals1 normals2")
_COLORS = ("red green blue", "r g b", "diffusered diffusegreen diffuseblue")
_UNIT = 0.02  # Normals printed with two decimals are this near to length 1.
_SAMPLE = 4096


def _plain(name: str) -> str:
    """A column's name without case, punctuation or unit: `//X (m)` is `x`."""
    return re.sub(r"\(.*|\[.*|[ _](?:m|mm|cm|ft)\W*$|[\W_]", "", name.lower())


def _find(names: Sequence[str], spellings: Sequence[str]) -> list[int] | None:
    plain = [_plain(name) for name in names]
    for spelling in spellings:
        if all(name in plain for name in spelling.split()):
            return [plain.index(name) for name in spelling.split()]
    return None


def position_columns(names: Sequence[str]) -> list[int] | None:
    return _find(names, _POSITIONS)


def require_positions(names: Sequence[str]) -> list[int]:
    found = position_columns(names)
    if found is None:
        raise ShapeError(f"has no fields x, y and z, only {list(names)[:12]}; export it with positions")
    return found


def named_cloud(names: Sequence[str], take: Callable[[list[int]], np.ndarray]) -> Cloud:
    """The cloud of a table with named columns; `take` gives three columns as [P, 3]."""
    normals, colors = _find(names, _NORMALS), _find(names, _COLORS)
    return make_cloud(
        take(require_positions(names)), take(normals) if normals else None, take(colors) if colors else None
    )


def take_fields(records: np.ndarray, which: Sequence[int]) -> np.ndarray:
    """Fields of a structured array, by number, as columns."""
    names = records.dtype.names or ()
    with np.errstate(invalid="ignore"):
        return np.stack([records[names[field]] for field in which], axis=1)


def record_cloud(records: np.ndarray) -> Cloud:
    return named_cloud(records.dtype.names or (), lambda which: take_fields(records, which))


def unnamed_cloud(table: np.ndarray) -> Cloud:
    """The cloud of a table [P, 3 or more] that starts with x, y and z. The values show what follows."""
    width = table.shape[1]
    if width < 6:
        return make_cloud(table[:, :3])
    sample = table[:: max(1, len(table) // _SAMPLE)]
    sample = sample[np.isfinite(sample[:, :3]).all(axis=1)]
    # Three columns follow the position or end the row, with perhaps an intensity or a label beside them.
    places = [at for at in dict.fromkeys((3, width - 3, 4, 6, 7)) if at + 3 <= width]
    normal = next((at for at in places if _are_normals(sample[:, at : at + 3])), None)
    if width == 7:  # x y z intensity r g b is the PTS layout.
        places.reverse()
    free = [at for at in places if normal is None or abs(at - normal) >= 3]
    color = next((at for at in free if _are_colors(sample[:, at : at + 3])), None)
    return make_cloud(
        table[:, :3], *(None if at is None else table[:, at : at + 3] for at in (normal, color))
    )


def _are_normals(columns: np.ndarray) -> bool:
    length = lengths(columns)
    given = length > 0
    if not given.any() or np.mean(np.abs(length[given] - 1) < _UNIT) < 0.95:
        return False
    # Pure red, green and blue have length 1 too. A closed surface's normals point both ways.
    return bool((columns[given] < 0).any() or len(np.unique(columns[given], axis=0)) > 16)


def _are_colors(columns: np.ndarray) -> bool:
    if not columns.size or not (columns.min() >= 0 and 0 < columns.max() <= 255):
        return False
    return bool(columns.max() <= 1 or (columns == np.floor(columns)).all())
