"""`pgitool eval seg`."""

from itertools import compress
from typing import Any

from pgitool.data.dataset import StoreLike
from pgitool.data.splits import is_given
from pgitool.devices import torch_threads
from pgitool.errors import PgiError
from pgitool.models.registry import ModelLike
from pgitool.report import Progress, silent
from pgitool.store.store import open_store
from pgitool.tasks.seg.data import known_categories, part_dataset, parts_in, rows_with_parts
from pgitool.tasks.seg.scores import score_shapes, summarise
from pgitool.tasks.seg.segmenter import Segmenter
from pgitool.training.trained import RunLike


def eval_seg(
    store: StoreLike = None,
    run: RunLike = None,
    *,
    model: ModelLike = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score a run (default: the store's last) on the test shapes that it was not trained on.

    Categories and parts are matched by name. A part that the run never saw counts as missed; shapes of a
    category that it never saw are counted in `unknown_category`.
    """
    store = open_store(store)
    test, found = rows_with_parts(store, "test"), Segmenter(run, model, device, store)
    unseen, known = (
        found.unseen(store, test, turned=found.settings.augmentation.turn > 0),
        known_categories(store, test, found.parts),
    )
    if not (unseen & known).any():
        raise PgiError(
            f"{found.path} knows none of the categories of {store.path}", "train a run on this store"
        )
    parts = parts_in(store, test[known], found.parts)
    dataset = part_dataset(store, test[known], parts, found.settings)
    with torch_threads(workers), progress("Segmenting", len(dataset), "shapes") as advance:
        scores = list(score_shapes(found.network, dataset, parts, advance))
    return {
        **summarise(list(compress(scores, unseen[known]))),
        "left_out": int((~unseen).sum()),
        "unknown_category": int((unseen & ~known).sum()),
        "all_test_shapes": summarise(scores) if is_given(store, test) else None,
        "run": str(found.path),
    }
