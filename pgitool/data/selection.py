"""Choosing shapes of a store by name, class and split."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from pgitool.errors import PgiError
from pgitool.io.names import composed, matching_key, name_key
from pgitool.report import item_name
from pgitool.settings import SPLITS, check_choice
from pgitool.store.store import Store

Words = str | Iterable[str]
CLASSES_LISTED = 20  # in a message


def as_words(words: Words) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def select_rows(store: Store, names: Words = (), classes: Words = (), split: str | None = None) -> np.ndarray:
    """The good rows, every draw included, that fit all of the filters given; at least one.

    A name is a shape's path or an end of it, with or without its extension; `name#7` is item 7 of a packed
    file. One that fits nothing is tried as a shell pattern. Rows come in the order of `names`.
    """
    rows = np.flatnonzero(store.good)
    if not len(rows):
        raise PgiError(f"{store.path} holds no readable shape; `pgitool info {store.quoted}` says why")
    if named := [_named(store, rows, name) for name in as_words(names)]:
        rows = np.array(list(dict.fromkeys(np.concatenate(named).tolist())))
    if labels := [_label(store, name) for name in as_words(classes)]:
        rows = rows[np.isin(store.summary["label"][rows], labels)]
    if split is not None:
        check_choice("split", split, SPLITS)
        rows = rows[store.summary["split"][rows] == SPLITS.index(split)]
    if not len(rows):
        raise PgiError(
            f"no shape of {store.path} fits all of --name, --class and --split; "
            f"`pgitool info {store.quoted}` counts its shapes by class and split"
        )
    return rows


def spread_rows(store: Store, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` of `rows` at random, with a second of any class only when every class has one; by class."""
    rng, labels = np.random.default_rng(seed), store.summary["label"]
    rows = rng.permutation(rows)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, starts, group = np.unique(labels[rows], return_index=True, return_inverse=True)
    turns = np.arange(len(rows)) - starts[group]
    chosen = rows[np.lexsort((rng.permutation(len(starts))[group], turns))[:count]]
    return chosen[np.lexsort((chosen, labels[chosen]))]


def shape_name(store: Store, row: int) -> str:
    """The name that `select_rows` finds the row by."""
    item = int(store.summary["item"][row])
    return item_name(str(store.summary["name"][row]), item)


def _named(store: Store, rows: np.ndarray, typed: str) -> np.ndarray:
    names, places = np.unique(store.summary["name"][rows], return_inverse=True)

    def ending_in(key: str) -> np.ndarray:
        whole = np.array([composed(name) == key for name in names.tolist()])
        ends = whole if whole.any() else [matching_key(name, {key: None}) == key for name in names.tolist()]
        return np.array(ends)[places]

    key = name_key(typed)
    stem, _, item = key.rpartition("#")
    found = ending_in(key)
    if not found.any() and item.isdecimal():
        found = ending_in(stem) & (store.summary["item"][rows] == int(item))
    if not found.any():
        found = np.array([fnmatchcase(f"/{composed(name)}", f"*/{key}") for name in names.tolist()])[places]
    if not found.any():
        raise PgiError(f"{store.path} has no shape named {typed!r}; its names are like {names[0]}")
    return rows[found]


def _label(store: Store, typed: str) -> int:
    classes = [composed(name) for name in store.classes]
    if composed(typed) not in classes:
        listed = ", ".join(classes[:CLASSES_LISTED]) + ", ..." * (len(classes) > CLASSES_LISTED)
        raise PgiError(f"{store.path} has no class {typed!r}; it has: {listed or 'none'}")
    return classes.index(composed(typed))
