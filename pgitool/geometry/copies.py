"""Telling from their fingerprints which shapes are copies of one another.

Shapes that are the same but for size or pose are copies, unless their labels show that size or pose is what
tells classes apart, as with bolts of several sizes or left and right gloves.
"""

from itertools import product

import numpy as np

from pgitool.geometry.fingerprint import AREA, MOMENTS, SIZE, STORED

TOLERANCE = 3e-4  # of a moment
AREA_WEIGHT = 0.1  # rounding moves the area more than it does the moments
SIZE_WEIGHT = 1.0
LARGE_SHARE = 0.25  # of a class: so many copies of one shape are split up if size or pose tells them apart
TELLING_SHARE = 0.1  # of a class: if so many have twins in other classes, size or pose is what sets it apart
NO_LABEL = -1

_TENSORS = [
    np.array([STORED.index(tuple(sorted(axes))) for axes in product(range(3), repeat=degree)])
    for degree in (2, 3, 4)
]
_POWERS = [sorted(axes.count(axis) for axis in range(3)) for axes in STORED]
_ALIKE = [
    [at for at, powers in enumerate(_POWERS) if tuple(powers) == kind]
    for kind in sorted(set(map(tuple, _POWERS)))
]
"""The moments that swapping axes exchanges."""
_SQUARES, _SQUARE_WEIGHTS = np.array([0, 4, 8, 1, 2, 5]), np.sqrt([1, 1, 1, 2, 2, 2])
_BATCH = 1 << 14
_LINKS = 8


def split_groups(prints: np.ndarray, labels: np.ndarray, files: np.ndarray) -> np.ndarray:
    """A number for each shape, shared by those that belong in one split. Equal `files` are always together.

    Turned and mirrored copies are together too, unless that would put a large share of a class in one group.
    """
    free = pose_free(prints)
    families = _join(_near(free, prints.any(axis=1)), files)
    classes = np.unique(labels, return_inverse=True)[1]
    _, pair, together = np.unique(families * len(labels) + classes, return_inverse=True, return_counts=True)
    large = np.isin(families, families[together[pair] > LARGE_SHARE * np.bincount(classes)[classes]])
    families[large] = len(labels) + _copies(prints[large], free[large], labels[large], False)
    return _join(families, files)


def copied(
    known: np.ndarray, known_labels: np.ndarray, prints: np.ndarray, labels: np.ndarray, turned: bool
) -> np.ndarray:
    """Which of `prints` are copies of one of `known`: with axes swapped or flipped, or `turned` at will."""
    count, prints, labels = len(known), np.concatenate([known, prints]), np.r_[known_labels, labels]
    free = pose_free(prints)
    families = _near(free, prints.any(axis=1))
    kept = np.flatnonzero(np.isin(families, np.intersect1d(families[:count], families[count:])))
    classes, place = np.unique(known_labels, return_inverse=True)
    shared = np.bincount(place, _mixed(families[:count], known_labels)) / np.bincount(place)
    labels = np.where(np.isin(labels, classes[shared >= TELLING_SHARE]), labels, NO_LABEL)
    groups = _copies(prints[kept], free[kept], labels[kept], turned)
    return np.isin(np.arange(count, len(prints)), kept[np.isin(groups, groups[kept < count])])


def pose_free(prints: np.ndarray) -> np.ndarray:
    """[S, 20] numbers that no rotation or mirroring changes: the area, and spectra of the moment tensors."""
    found = np.empty((len(prints), 20), np.float32)
    for start in range(0, len(prints), _BATCH):
        batch = prints[start : start + _BATCH].astype(np.float64)
        second, third, fourth = (batch[:, MOMENTS][:, places] for places in _TENSORS)
        second, third, fourth = second.reshape(-1, 3, 3), third.reshape(-1, 3, 9), fourth.reshape(-1, 9, 9)
        outer = fourth[:, :, ::4].sum(axis=2).reshape(-1, 3, 3)
        squares = fourth[:, _SQUARES[:, None], _SQUARES] * np.outer(_SQUARE_WEIGHTS, _SQUARE_WEIGHTS)
        found[start : start + _BATCH] = np.column_stack(
            [
                AREA_WEIGHT * batch[:, AREA],
                *(np.linalg.eigvalsh(matrix) for matrix in (second, outer, outer - second, squares)),
                np.sqrt(np.abs(np.linalg.eigvalsh(third @ third.transpose(0, 2, 1)))),
                np.linalg.norm(third[:, :, ::4].sum(axis=2), axis=1),
            ]
        )
    return found


def _copies(prints: np.ndarray, free: np.ndarray, labels: np.ndarray, turned: bool) -> np.ndarray:
    """Groups of copies. Shapes of one size and pose always are; others only where their labels agree."""
    present, size, moments = prints.any(axis=1), SIZE_WEIGHT * prints[:, [SIZE]], prints[:, MOMENTS]
    any_axes = np.hstack([free, *(np.sort(np.abs(moments[:, alike])) for alike in _ALIKE)])
    posed = np.hstack([free, moments])
    groups = [_near(np.hstack([posed, size]), present)]
    for features in free if turned else any_axes, np.hstack([any_axes, size]), posed:
        loose = _near(features, present)
        groups.append(np.where(_mixed(loose, labels), -1 - np.arange(len(loose)), loose))
    return _join(*groups)


def _mixed(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which shapes are in a group with several labels."""
    pairs = np.unique(np.column_stack([groups, labels])[labels != NO_LABEL], axis=0)
    return np.isin(groups, pairs[1:, 0][pairs[1:, 0] == pairs[:-1, 0]])


def _near(features: np.ndarray, present: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    rows = np.flatnonzero(present)
    # One shape stands for all in its cell, and is linked to few others, so that many copies cost no more.
    cells = np.floor(features[rows] / (TOLERANCE / 4)).astype(np.int64).view(np.uint64)
    mixers = np.random.default_rng(0).integers(1 << 63, size=features.shape[1], dtype=np.uint64)
    _, first, place = np.unique(cells @ mixers, return_index=True, return_inverse=True)
    chosen = rows[first]
    tree = KDTree(features[chosen], balanced_tree=False)
    others = tree.query(tree.data, _LINKS, p=np.inf, distance_upper_bound=TOLERANCE)[1]
    these, nth = np.nonzero(others < len(chosen))
    return _components(
        len(features), np.r_[rows, chosen[these]], np.r_[chosen[place], chosen[others[these, nth]]]
    )


def _join(*keys: np.ndarray) -> np.ndarray:
    """The smallest groups in which shapes that share any one key are together."""
    firsts = [first[place] for _, first, place in (np.unique(key, True, True) for key in keys)]
    return _components(len(keys[0]), np.tile(np.arange(len(keys[0])), len(keys)), np.concatenate(firsts))


def _components(count: int, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(these), bool), (these, those)), (count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)
