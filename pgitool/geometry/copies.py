"""Telling from their fingerprints which shapes are copies of one another.

Shapes that are the same but for size, pose or colour are copies, unless their labels show that this is what
tells classes apart, as with bolts of several sizes or left and right gloves.
"""

from itertools import product

import numpy as np

from pgitool.geometry.fingerprint import AREA, MOMENTS, POWERS, SIZE, views_of
from pgitool.geometry.neighbours import components, tree_of

TOLERANCE = 4e-4  # of a moment; coordinates of four digits stay within it
AREA_WEIGHT = 0.25  # rounding moves the area more than it does the moments
SIZE_WEIGHT = 4  # size counts only where it tells classes apart, and there parts lie close in it
WIDEST = 4  # tolerances; shapes that span more are a range of sizes of one design, and not copies of one
LARGE_SHARE = 0.25  # of a class: so many copies of one shape are split up if size or pose tells them apart
TELLING_SHARE = 0.1  # of a class: if so many have twins in other classes, size or pose is what sets it apart
NO_LABEL = -1

_TENSORS = [  # the place among the moments of each entry of the full tensors of degree 2, 3 and 4
    [POWERS.index(tuple(map(axes.count, range(3)))) for axes in product(range(3), repeat=degree)]
    for degree in (2, 3, 4)
]
_KINDS = np.unique(np.sort(POWERS), axis=0, return_inverse=True)[1]  # swapping axes keeps a moment's kind
_SQUARES, _SQUARE_WEIGHTS = np.array([0, 4, 8, 1, 2, 5]), np.sqrt([1, 1, 1, 2, 2, 2])
_BATCH = 1 << 12
_LINKS = 8


def split_groups(prints: np.ndarray, labels: np.ndarray, files: np.ndarray) -> np.ndarray:
    """A number for each shape, shared by those that belong in one split. Equal `files` are always together.

    Turned and mirrored copies are together too, unless that would put a large share of a class in one group.
    """
    views, shape = views_of(prints)
    free = pose_free(views)
    del views  # the few that are needed again are taken from `prints`
    groups = _near(free)
    families, classes = _of_shapes(groups, shape, files), np.unique(labels, return_inverse=True)[1]
    _, pair, together = np.unique(families * len(labels) + classes, return_inverse=True, return_counts=True)
    is_large = together[pair] > LARGE_SHARE * np.bincount(classes)[classes]
    large = np.isin(families[shape], families[is_large])
    views = views_of(prints[np.unique(shape[large])])[0]
    groups[large] = len(groups) + _copies(views, free[large], labels[shape[large]], turned=False)
    return _of_shapes(groups, shape, files)


def copied(
    known: np.ndarray, known_labels: np.ndarray, prints: np.ndarray, labels: np.ndarray, turned: bool
) -> np.ndarray:
    """Which of `prints` are copies of one of `known`: with axes swapped or flipped, or `turned` at will."""
    views, shape = views_of(np.concatenate([known, prints]))
    labels, is_known, free = np.r_[known_labels, labels][shape], shape < len(known), pose_free(views)
    families = _near(free)
    classes, place = np.unique(labels[is_known], return_inverse=True)
    shared = np.bincount(place, _mixed(families[is_known], labels[is_known])) / np.bincount(place)
    labels = np.where(np.isin(labels, classes[shared >= TELLING_SHARE]), labels, NO_LABEL)
    both = np.isin(families, np.intersect1d(families[is_known], families[~is_known]))
    groups = _copies(views[both], free[both], labels[both], turned)
    return np.isin(len(known) + np.arange(len(prints)), shape[both][np.isin(groups, groups[is_known[both]])])


def pose_free(views: np.ndarray) -> np.ndarray:
    """[V, 20] numbers that no rotation or mirroring changes: the area, and spectra of the moment tensors."""
    found = np.empty((len(views), 20), np.float32)
    for start in range(0, len(views), _BATCH):
        batch = views[start : start + _BATCH].astype(np.float64)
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


def _copies(views: np.ndarray, free: np.ndarray, labels: np.ndarray, turned: bool) -> np.ndarray:
    """Groups of shapes that match, with or without regard to size and pose, and whose labels agree."""
    size, moments = SIZE_WEIGHT * views[:, [SIZE]], views[:, MOMENTS]
    any_axes = np.hstack([free, *(np.sort(np.abs(moments[:, kind == _KINDS])) for kind in np.unique(_KINDS))])
    posed = np.hstack([free, moments])
    groups = []
    for features in free if turned else any_axes, np.c_[any_axes, size], posed, np.c_[posed, size]:
        loose = _near(features)
        groups.append(np.where(_mixed(loose, labels), -1 - np.arange(len(loose)), loose))
    return _join(*groups)


def _mixed(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which members are in a group with several labels."""
    pairs = np.unique((groups << 32 | labels)[labels != NO_LABEL]) >> 32
    return np.isin(groups, pairs[1:][pairs[1:] == pairs[:-1]])


def _near(features: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """Groups whose members are linked by steps within `tolerance` in every feature."""
    # One member stands for all in its cell, and is linked to few others, so that many copies cost no more.
    mixers = np.random.default_rng(0).integers(1 << 62, size=features.shape[1])
    cells = [np.floor(batch / (tolerance / 2)).astype(np.int64) @ mixers for batch in _batches(features)]
    _, chosen, cell = np.unique(np.concatenate(cells), return_index=True, return_inverse=True)
    groups = _linked(features[chosen], tolerance)[cell]
    firsts = np.unique(groups, return_index=True)[1]
    far = np.abs(features - features[firsts[groups]]).max(axis=1) > WIDEST * tolerance
    if (wide := np.isin(groups, groups[far])).any() and tolerance > TOLERANCE / 100:
        groups[wide] = len(groups) + _near(features[wide], tolerance / 4)
    return np.unique(groups, return_inverse=True)[1]


def _linked(features: np.ndarray, tolerance: float) -> np.ndarray:
    tree = tree_of(features)
    found = (
        tree.query(batch, _LINKS, p=np.inf, distance_upper_bound=tolerance) for batch in _batches(features)
    )
    others = np.concatenate([rows.astype(np.int32) for _, rows in found])
    these, nth = np.nonzero(others < len(features))
    return components(len(features), these, others[these, nth])


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_BATCH, len(rows), _BATCH))


def _of_shapes(groups: np.ndarray, shape: np.ndarray, files: np.ndarray) -> np.ndarray:
    """Groups of shapes, from their `files` and the `groups` of their views."""
    count = len(files)
    return _join(np.r_[np.arange(count), shape], np.r_[_join(files), count + groups])[:count]


def _join(*keys: np.ndarray) -> np.ndarray:
    """The smallest groups in which members that share any one key are together."""
    firsts = [first[place] for _, first, place in (np.unique(key, True, True) for key in keys)]
    return components(len(keys[0]), np.tile(np.arange(len(keys[0])), len(keys)), np.concatenate(firsts))
