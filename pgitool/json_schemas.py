"""The JSON Schemas of the format, which ship in `pgitool/schemas`."""

import json
from importlib.resources import files
from typing import Any

from pgitool.settings import check_choice

ENDING = ".schema.json"


def schema(name: str) -> dict[str, Any]:
    """The JSON Schema `name`, such as `store`, `encoding`, `seal` or `run`."""
    folder = files("pgitool") / "schemas"
    names = sorted(file.name.removesuffix(ENDING) for file in folder.iterdir() if file.name.endswith(ENDING))
    check_choice("schema", name, tuple(names))
    return json.loads((folder / f"{name}{ENDING}").read_bytes())
