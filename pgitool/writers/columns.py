"""A cloud as the columns that every writer starts from."""

import re
from dataclasses import replace

import numpy as np

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Cloud, Fields
from pgitool.io.columns import array_fields, distinct_names
from pgitool.io.guess import COLORS, NORMALS, POSITIONS
from pgitool.io.labelling import make_labels

ValueNames = dict[str, dict[int, str]]


def checked_fields(cloud: Cloud) -> Cloud:
    """The cloud with fields as readers give them, from any arrays or lists with a row for each point."""
    fields: Fields = {}
    for name, given in cloud.fields.items():
        values = np.asarray(given)
        values = np.array(values.tolist(), str) if values.dtype.kind in "OT" else values
        if values.shape[:1] != (len(cloud.points),) or not (columns := array_fields(name or "field", values)):
            raise ShapeError(
                f"the field {name!r} holds {values.dtype} values of shape {values.shape}",
                f"give a number or word for each of the {len(cloud.points):,} points",
            )
        fields |= columns
    return replace(cloud, fields=fields)


def cloud_columns(cloud: Cloud) -> Fields:
    """Positions, normals and colours by their names in PLY, then the fields, by names without spaces."""
    groups = {POSITIONS: cloud.points, NORMALS: cloud.normals, COLORS: cloud.colors}
    own = {
        name: values[:, axis]
        for names, values in groups.items()
        if values is not None
        for axis, name in enumerate(names)
    }
    names = distinct_names([*own, *map(one_word, cloud.fields)])
    return dict(zip(names, [*own.values(), *cloud.fields.values()], strict=True))


def one_word(name: str) -> str:
    return re.sub(r"[\s\0]+", "_", name.strip())


def without_text(fields: Fields, value_names: ValueNames) -> tuple[Fields, ValueNames, list[str]]:
    """For formats of numbers alone: the fields with words numbered, what the numbers stand for, and the
    fields that have too many different words for that."""
    numbers, names, lost = {}, {name: value_names[name] for name in fields if name in value_names}, []
    for name, values in fields.items():
        if values.dtype.kind != "S":
            numbers[name] = values.astype(np.float32) if values.dtype == np.float16 else values
        elif labels := make_labels(values):
            numbers[name], names[name] = labels.values, dict(enumerate(labels.names))
        else:
            lost.append(name)
    return numbers, names, lost


def numbers_only(cloud: Cloud) -> tuple[Cloud, list[str]]:
    """For formats that have no place for what numbers stand for either: the cloud, and what it lost."""
    fields, names, lost = without_text(cloud.fields, cloud.value_names)
    lost += [f"the names of the values of {name}" for name in names]
    return replace(cloud, fields=fields, value_names={}), lost


def records(columns: Fields) -> np.ndarray:
    """The columns side by side, little-endian."""
    layout = [(name, values.dtype.newbyteorder("<"), values.shape[1:]) for name, values in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=np.dtype(layout)).view(np.ndarray)
