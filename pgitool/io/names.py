"""Matching the names that people type to the files that they mean."""

import unicodedata
from collections.abc import Mapping


def composed(name: str) -> str:
    """One spelling of accented letters: macOS writes file names decomposed, and people type them composed."""
    return unicodedata.normalize("NFC", name)


def matching_key(name: str, keys: Mapping[str, object]) -> str | None:
    """The longest of `keys` that is the path `name` or an end of it, with or without its extension."""
    name = composed(name)
    while name:
        for key in (name, name.rpartition(".")[0]):
            if key in keys:
                return key
        name = name.partition("/")[2]
    return None


def name_key(typed: str) -> str:
    """A typed path in the form that `matching_key` looks for."""
    return composed(typed.strip()).replace("\\", "/").removeprefix("./").lstrip("/")
