"""Which rows of a store train, validate and test."""

import numpy as np

from pgitool.settings import SPLITS, check_choice
from pgitool.store.format import NONE, TEST, TRAIN, VAL
from pgitool.store.store import Store

HELD_OUT_SHARE = 0.1
HELD_OUT_MOST = 500  # shapes; more would sharpen the figure little and cost training data


def split_rows(store: Store, split: str) -> np.ndarray:
    """The good rows of `split`, every draw of a shape included for `train` and only the first otherwise.

    A store without validation shapes lends some of each class's training shapes. No file, or copy of one,
    is in both `train` and `val`.
    """
    check_choice("split", split, SPLITS)
    rows = store.summary
    train, val, test = (store.good & (rows["split"] == code) for code in (TRAIN, VAL, TEST))
    first = rows["draw"] == 0
    if split == "test":
        return np.flatnonzero(test & first)
    if not val.any():
        val = train & among(rows["hash"], _held_out(rows["hash"][train], rows["label"][train]))
        train &= ~val
    if split == "train":
        return np.flatnonzero(train)
    val = np.flatnonzero(val & first)
    copied = set(rows["hash"][val]).intersection(rows["hash"][train])
    return val[~among(rows["hash"][val], copied)]


def labelled_rows(store: Store, split: str) -> np.ndarray:
    """Those of `split_rows` that have a class."""
    rows = split_rows(store, split)
    return rows[store.summary["label"][rows] != NONE]


def among(hashes: np.ndarray, chosen: set[str]) -> np.ndarray:
    return np.fromiter(map(chosen.__contains__, hashes), bool, len(hashes))


def _held_out(hashes: np.ndarray, labels: np.ndarray) -> set[str]:
    share = min(HELD_OUT_SHARE, HELD_OUT_MOST / max(len(set(hashes.tolist())), 1))
    held: set[str] = set()
    for label in np.unique(labels):
        distinct = sorted(set(hashes[labels == label].tolist()))
        held.update(distinct[: int(share * len(distinct) + 0.5)])
    return held
