"""`pgitool eval seg`."""

from typing import Any

from pgitool.data.dataset import StoreLike
from pgitool.devices import pick_device, torch_threads
from pgitool.errors import PgiError
from pgitool.report import Progress, silent
from pgitool.store.store import open_store
from pgitool.tasks.seg.data import part_dataset, parts_in, rows_with_parts
from pgitool.tasks.seg.scores import load_segmenter, score_shapes, summarise
from pgitool.tasks.seg.train import known_categories
from pgitool.training.testing import RunLike, require_run, unseen_rows


def eval_seg(
    store: StoreLike = None,
    run: RunLike = None,
    *,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score a run (default: the store's last) on the test shapes that it was not trained on.

    Categories and parts are matched by name. A part that the run never saw counts as missed; shapes of a
    category that it never saw are counted in `unknown_category`.
    """
    store, target = open_store(store), pick_device(device)
    test = rows_with_parts(store, "test")
    found = require_run("seg", store, run)
    unseen = unseen_rows(store, found, test)
    rows = unseen[known_categories(store, unseen, found.settings)]
    if not len(rows):
        raise PgiError(
            f"{found.folder} knows none of the categories of {store.path}; train a run on this store"
        )
    parts, model = parts_in(store, rows, found.settings["parts"]), load_segmenter(found, target)
    dataset = part_dataset(store, rows, parts, found.settings["pgi"])
    with torch_threads(workers), progress("Segmenting", len(dataset), "shapes") as advance:
        scores = summarise(list(score_shapes(model, dataset, parts, advance)))
    counts = {"left_out": len(test) - len(unseen), "unknown_category": len(unseen) - len(rows)}
    return {**scores, **counts, "run": str(found.folder)}
