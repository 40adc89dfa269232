"""`pgitool eval cls`."""

from pathlib import Path
from typing import Any

import numpy as np

from pgitool.data.dataset import StoreLike
from pgitool.data.splits import labelled_rows
from pgitool.devices import pick_device, torch_threads
from pgitool.errors import PgiError
from pgitool.io.write_csv import write_csv
from pgitool.pictures.confusion import save_confusion
from pgitool.report import Progress, log, silent
from pgitool.store.store import open_store
from pgitool.tasks.cls.model import classify, load_classifier, make_dataset, require_labels
from pgitool.tasks.cls.scores import accuracies, confusion_matrix, most_confused
from pgitool.training.testing import RunLike, require_run, unseen_rows

CONFUSED_PAIRS = 10


def eval_cls(
    store: StoreLike = None,
    run: RunLike = None,
    *,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score a run (default: the store's last) on the test shapes that it was not trained on.

    Classes are matched by name, so the store need not be the one that the run was trained on. The confusion
    matrix is saved in the run's folder, if that can be written.
    """
    store, target = open_store(store), pick_device(device)
    require_labels(store)
    found, rows = require_run("cls", store, run), labelled_rows(store, "test")
    dataset = make_dataset(store, unseen_rows(store, found, rows), found.settings)

    # Classes that the run never saw come last, and count as mistakes.
    known: list[str] = found.settings["classes"]
    classes = known + [name for name in store.classes if name not in known]
    truth = np.array([classes.index(name) for name in store.classes])[dataset.labels.numpy()]
    if (truth >= len(known)).all():
        raise PgiError(f"{found.folder} knows none of the classes of {store.path}; train a run on this store")
    if unknown := [classes[label] for label in np.unique(truth[truth >= len(known)])]:
        log.warning("The run does not know, and so gets wrong, the classes: %s", ", ".join(unknown))

    model = load_classifier(found, target)
    with torch_threads(workers), progress("Classifying", len(dataset), "shapes") as advance:
        confusion = confusion_matrix(truth, classify(model, dataset, advance), len(classes))
    shapes, right = confusion.sum(axis=1).tolist(), confusion.diagonal().tolist()
    return {
        **accuracies(confusion),
        "shapes": len(dataset),
        "left_out": len(rows) - len(dataset),
        "run": str(found.folder),
        "model": found.settings["model"],
        "variant": found.settings["variant"],
        "classes": {
            name: {"shapes": count, "accuracy": hits / count}
            for name, count, hits in zip(classes, shapes, right, strict=True)
            if count
        },
        "confused": [
            {"truth": classes[true], "predicted": classes[predicted], "shapes": count}
            for true, predicted, count in most_confused(confusion, CONFUSED_PAIRS)
        ],
        "confusion": _save(confusion, classes, found.folder),
    }


def _save(confusion: np.ndarray, classes: list[str], folder: Path) -> dict[str, str] | None:
    table, picture = folder / "confusion.csv", folder / "confusion.png"
    rows = [[name, *counts] for name, counts in zip(classes, confusion.tolist(), strict=True)]
    try:
        write_csv(table, [["true \\ predicted", *classes], *rows])
        save_confusion(confusion, classes, picture)
    except OSError as error:
        log.warning("The confusion matrix is not saved in %s: %s", folder, error.strerror or error)
        return None
    return {"table": str(table), "picture": str(picture)}
