"""`pgitool eval seg`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from pgitool.data.dataset import StoreLike
from pgitool.data.splits import is_given
from pgitool.data.stored_shapes import StoredShape, read_shapes
from pgitool.devices import torch_threads
from pgitool.errors import PgiError, ShapeError
from pgitool.geometry.face_graph import FaceGraph
from pgitool.geometry.frames import upright
from pgitool.geometry.shapes import Labels, Mesh, Shape
from pgitool.geometry.surface import Surface
from pgitool.geometry.variations import VARIATIONS, vary
from pgitool.io.options import ReadOptions
from pgitool.io.parts import find_label_file, read_labels_of
from pgitool.models.registry import ModelLike
from pgitool.pipeline.originals import source_shape
from pgitool.report import Progress, log, silent
from pgitool.settings import AXES
from pgitool.store.store import Store, open_store
from pgitool.tasks.seg.data import Parts, category_of, known_categories, parts_in, rows_with_parts
from pgitool.tasks.seg.scores import ShapeScore, means, score_shape, summarise
from pgitool.tasks.seg.segmenter import Segmenter
from pgitool.threads import prefetch, worker_count
from pgitool.training.trained import RunLike


class Example(NamedTuple):
    shape: Shape
    labels: Labels  # of its triangles or points
    category: str
    up: str
    is_source: bool = False


def eval_seg(
    store: StoreLike = None,
    run: RunLike = None,
    *,
    model: ModelLike = None,
    variations: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score a run (default: the store's last) on every point or face of the test files that are new to it.

    Categories and parts are matched by name. A part that the run never saw counts as missed; shapes of a
    category that it never saw are counted in `unknown_category`. `variations` adds the scores on the stored
    points when they are turned, one-sided, noisy and so on.
    """
    store = open_store(store)
    test, segmenter = rows_with_parts(store, "test"), Segmenter(run, model, device, store)
    unseen = segmenter.unseen(store, test, turned=segmenter.settings.augmentation.turn > 0)
    known = known_categories(store, test, segmenter.parts)
    if not (unseen & known).any():
        problem = f"{segmenter.path} knows none of the categories of {store.path}"
        raise PgiError(problem, "train a run on this store")
    parts = parts_in(store, test[known], segmenter.parts)

    def scored(rows: np.ndarray, variation: str | None) -> Iterator[tuple[ShapeScore, bool]]:
        def score(stored: StoredShape) -> tuple[ShapeScore, bool]:
            example = (
                source_example(store, stored) if variation is None else _varied(store, stored, variation)
            )
            return score_example(segmenter, parts, example)[0], example.is_source

        with (
            torch_threads(1),
            progress(
                f"Segmenting, {variation}" if variation else "Segmenting", len(rows), "shapes"
            ) as advance,
        ):
            for found in prefetch(score, read_shapes(store, rows, None), worker_count(workers)):
                advance(1)
                yield found

    scores, from_sources = map(list, zip(*scored(test[known], None), strict=True))
    if gone := from_sources.count(False):
        log.warning(
            "The files of %d test shapes have changed or gone, so their stored points are scored", gone
        )
    result = {
        **summarise(list(compress(scores, unseen[known])), parts),
        "left_out": int((~unseen).sum()),
        "unknown_category": int((unseen & ~known).sum()),
        "all_test_shapes": means(scores) if is_given(store, test) else None,
        "run": str(segmenter.path),
    }
    if variations:
        rows = test[known & unseen]
        result["variations"] = {
            name: means([score for score, _ in scored(rows, name)]) for name in VARIATIONS
        }
    return result


def source_example(store: Store, stored: StoredShape) -> Example:
    """The shape and labels of a row's files, or if those have changed or gone its stored points."""
    row, file = stored.row, store.source_file(stored.row)
    example = _stored_example(store, stored)
    if (shape := source_shape(store, row)) is None:
        return example
    try:
        listed = find_label_file(file, ReadOptions(**store.reading(int(store.summary["source"][row]))))
        labels = read_labels_of(shape, listed)
    except ShapeError:
        return example
    if labels is None or (listed is not None and listed.hash != store.summary["parts_hash"][row]):
        return example
    if labels.on_vertices and isinstance(shape, Mesh):
        a, b, c = labels.values[shape.faces].T
        values = np.where(b == c, b, a)
    else:
        values = labels.values if shape.listed is None else labels.values[shape.listed.rows]
    return example._replace(shape=shape, labels=Labels(values, labels.names), is_source=True)


def score_example(segmenter: Segmenter, parts: Parts, example: Example) -> tuple[ShapeScore, np.ndarray]:
    """Its score, and the predicted labels. A mesh counts by area, and as much as a sampling of it."""
    shape, category, names = example.shape, example.category, parts[example.category]
    graph = FaceGraph(Surface(shape)) if isinstance(shape, Mesh) else None
    predicted = segmenter.label_elements(segmenter.query(shape, example.up), category, graph)[0]
    # A part so fine that no stored point has it is new here, and is missed like any that the run never saw.
    places = [names.index(name) if name in names else len(names) for name in example.labels.names]
    truth = np.array([*places, -1])[example.labels.values]
    score = partial(score_shape, category, parts=len(names) + 1)
    if graph is None:
        return _without_last(score(truth, predicted)), predicted
    both = predicted[graph.surface.kept], truth[graph.surface.kept]
    found = _without_last(score(both[1], both[0], weights=graph.areas * segmenter.settings.sampling.points))
    borders, pieces = zip(
        *((graph.border_length(one), graph.pieces(one).max() + 1) for one in both), strict=True
    )
    return found._replace(borders=borders, pieces=pieces), predicted


def _without_last(score: ShapeScore) -> ShapeScore:
    return score._replace(both=score.both[:-1], either=score.either[:-1])


def _stored_example(store: Store, stored: StoredShape) -> Example:
    labels = stored.labels(store)
    assert labels is not None
    return Example(
        stored.cloud(), labels, category_of(store, int(stored.arrays["label"])), AXES[stored.arrays["up"]]
    )


def _varied(store: Store, stored: StoredShape, name: str) -> Example:
    example = _stored_example(store, stored)
    points = upright(stored.real("xyz"), stored.real("normal"), int(stored.arrays["up"]))
    varied = vary(points[:, :3], name, np.random.default_rng(int(store.summary["digest"][stored.row])))
    values = example.labels.values[varied.rows]
    if name == "strays":  # they belong to no part
        values = np.where((varied.points == points[:, :3]).all(axis=1), values, -1)
    cloud = replace(
        stored.cloud().take(varied.rows),
        listed=None,
        points=varied.points,
        normals=points[varied.rows, 3:] @ varied.rotation.T,
    )
    return Example(cloud, Labels(values, example.labels.names), example.category, "z")
