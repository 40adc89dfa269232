"""Which columns of a table of points are positions, normals and colours."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Cloud, Fields
from pgitool.io.checks import lengths, make_cloud
from pgitool.io.options import ReadOptions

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
    "x y elevation",
    "x y height",
    "x y depth",
    "x y h",
)
_NORMALS = ("nx ny nz", "normalx normaly normalz", "normalsx normalsy normalsz", "normals0 normals1 normals2")
_COLORS = ("red green blue", "r g b", "diffusered diffusegreen diffuseblue")
_UNIT = 0.02  # Normals printed with two decimals are this near to length 1.
_SAMPLE = 4096
_WIDEST = 16  # Wider arrays are images, features or matrices.

# What arrays are called in NPZ and HDF5 files, best first.
POINT_ARRAYS = (
    *("points", "xyz", "vertices", "verts", "pos", "positions", "coords", "pc", "pointcloud"),
    *("point_cloud", "cloud", "pts", "data", "v", "arr_0"),
)
NORMAL_ARRAYS = ("normals", "normal")
COLOR_ARRAYS = ("colors", "colours", "color", "rgb")

_NUMBER = rb"(?:[-+]?+(?:\d++[.,]?\d*+|\.\d++)(?:e[-+]?+\d++)?|-?nan|-?inf)"
POINT_LINE = re.compile(
    rb"(?:^(?:\xef\xbb\xbf)?(?:[a-z]\S{0,30}\d )?|[\r,;\t|])"  # A line's start, a point's name, or a cell.
    rb'[ "]{0,64}+%s(?:[ \t,;|"]++%s){2}(?![^\s,;|"#])' % (_NUMBER, _NUMBER),
    re.IGNORECASE | re.MULTILINE,
)
"""Three numbers in a row, with no prose before them."""

Take = Callable[[list[int]], np.ndarray]  # Three columns, by number, as [P, 3].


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


def lacks_depth(names: Sequence[str]) -> bool:
    return _find(names, ["x y"]) is not None and position_columns(names) is None


def require_positions(names: Sequence[str]) -> list[int]:
    found = position_columns(names)
    if found is None:
        raise ShapeError(f"has no fields x, y and z, only {list(names)[:12]}; export it with positions")
    return found


def named_columns(
    names: Sequence[str], take: Take
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Positions, normals and colours from a table with named columns."""
    normals, colors = _find(names, _NORMALS), _find(names, _COLORS)
    return (
        take(require_positions(names)),
        take(normals) if normals else None,
        take(colors) if colors else None,
    )


def taken_cloud(names: Sequence[str], take: Take) -> Cloud:
    return make_cloud(*named_columns(names, take))


def named_cloud(columns: Fields) -> Cloud:
    """The cloud of columns [P] by name. All but positions, normals and colours become its fields."""
    names, values = list(columns), list(columns.values())
    used = {at for kind in (_POSITIONS, _NORMALS, _COLORS) for at in _find(names, kind) or ()}
    arrays = named_columns(names, lambda which: np.stack([values[at] for at in which], axis=1))
    fields = {name: columns[name] for at, name in enumerate(names) if at not in used}
    return replace(make_cloud(*arrays, fields), columns=tuple(names))


def record_cloud(records: np.ndarray) -> Cloud:
    """The cloud of a structured array."""
    return named_cloud({name: records[name] for name in records.dtype.names or ()})


def table_cloud(table: np.ndarray, options: ReadOptions) -> Cloud:
    """The cloud of numbers [P, 3 or more] without names, but for those of `--columns`."""
    if options.columns:
        return named_cloud(dict(zip(options.columns, table.T, strict=False)))
    return unnamed_cloud(table)


def as_table(array: np.ndarray) -> np.ndarray:
    """Numbers as [P, columns], from that or its transpose, alone or as a batch of one."""
    shape = array.shape
    if array.dtype.kind not in "fiu":
        raise ShapeError(f"holds {array.dtype} values, not coordinates; save an array of real numbers")
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    if array.ndim == 2 and array.shape[1] > _WIDEST:
        array = array.T
    if array.ndim != 2 or not 3 <= array.shape[1] <= _WIDEST:
        raise ShapeError(
            f"holds an array of shape {shape}, not (points, 3 to {_WIDEST}); "
            "save one cloud a file, or a set of clouds as HDF5"
        )
    return array


def unnamed_cloud(
    table: np.ndarray, normals: np.ndarray | None = None, colors: np.ndarray | None = None
) -> Cloud:
    """The cloud of a table [P, 3 or more] that starts with x, y and z.

    The values show what the other columns are. Separate normals and colours, one a point, go first.
    """
    guessed = _guess_extras(table) if table.shape[1] >= 6 else (None, None)
    given = (_one_a_point(normals, len(table)), _one_a_point(colors, len(table)))
    return make_cloud(table[:, :3], *(b if a is None else a for a, b in zip(given, guessed, strict=True)))


def _one_a_point(array: np.ndarray | None, count: int) -> np.ndarray | None:
    if array is not None:
        with suppress(ShapeError):
            table = as_table(array)
            return table[:, :3] if len(table) == count else None
    return None


def _guess_extras(table: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    width = table.shape[1]
    sample = table[:: max(1, len(table) // _SAMPLE)]
    sample = sample[np.isfinite(sample[:, :3]).all(axis=1)]
    # Three columns follow the position or end the row, with perhaps an intensity or a label beside them.
    places = [at for at in dict.fromkeys((3, width - 3, 4, 6, 7)) if at + 3 <= width]
    normal = next((at for at in places if are_normals(sample[:, at : at + 3])), None)
    if width == 7:  # x y z intensity r g b is the PTS layout.
        places.reverse()
    free = [at for at in places if normal is None or abs(at - normal) >= 3]
    color = next((at for at in free if _are_colors(sample[:, at : at + 3])), None)
    normals, colors = (None if at is None else table[:, at : at + 3] for at in (normal, color))
    return normals, colors


def are_normals(columns: np.ndarray) -> bool:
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
