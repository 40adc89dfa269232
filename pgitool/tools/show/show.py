"""`pgitool show`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pgitool.data.selection import Words, as_words, select_rows, shape_name, spread_rows
from pgitool.errors import PgiError
from pgitool.pictures.figure import is_ours
from pgitool.pictures.sheet import save_sheet
from pgitool.report import log
from pgitool.settings import MAX_SEED, check_choice, check_range
from pgitool.store.format import TEST
from pgitool.store.store import Store, open_store
from pgitool.tools.show.settings import MAX_SHAPES, VIEWS
from pgitool.tools.show.views import parts_sheet, pgi_sheet

if TYPE_CHECKING:
    from pgitool.training.runs import Run

VIEW_OF_TASK = {"seg": "parts", "pu": "upsampling"}


@dataclass(frozen=True)
class ShowReport:
    file: Path
    view: str
    shapes: list[str]  # their names, as they are drawn
    rows: list[int]


def show(
    store: Store | str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    view: str | None = None,
    names: Words = (),
    classes: Words = (),
    split: str | None = None,
    count: int | None = None,
    pgi: str | None = None,
    run: "Run | str | os.PathLike[str] | None" = None,
    ratio: float | None = None,
    overwrite: bool = False,
    seed: int = 0,
    workers: int | None = None,
    device: str | None = None,
) -> ShowReport:
    """Draw a sheet of shapes to the PNG file `output` (default: `<view>.png`).

    `view` is `pgi`, `parts` or `upsampling`. Where the filters leave more than `count` shapes, `seed` picks
    among them, evenly over the classes. Only a network's output needs torch.
    """
    store, names, found = open_store(store), as_words(names), None if run is None else _open_run(run)
    view = _resolve_view(view, found, pgi, ratio)
    file = Path(f"{view}.png" if output is None else output)
    if file.suffix.lower() != ".png":
        raise PgiError(f"{file}: pictures are PNG files; end the name in .png")
    if file.exists() and not overwrite and not is_ours(file):
        raise PgiError(f"{file} exists, and pgitool did not draw it; add --overwrite, or give --output")
    count = max(VIEWS[view], min(len(names), MAX_SHAPES)) if count is None else count
    check_range("count", count, 1, MAX_SHAPES)
    check_range("seed", seed, 0, MAX_SEED)

    rows = select_rows(store, names, classes, split)
    rows = rows[store.summary["draw"][rows] == 0]
    if view == "parts" and found is None:
        rows = _with_parts(store, rows)
    if found is not None or view == "upsampling":
        from pgitool.tools.show import networks  # this needs torch

        if view == "parts" and found is not None:
            rows = networks.rows_known_to(store, rows, found)
        if not names and split is None:
            rows = _test_if_any(store, rows)
    if len(rows) > count:
        log.info("Drawing %d of %d shapes; --seed picks others", count, len(rows))
    if len(rows) > count or not names:
        rows = spread_rows(store, rows, count, seed)

    if view == "upsampling":
        sheet = networks.upsampling_sheet(store, rows, found, 4 if ratio is None else ratio, workers, device)
    elif found is not None:
        sheet = networks.prediction_sheet(store, rows, found, workers, device)
    else:
        sheet = (pgi_sheet if view == "pgi" else parts_sheet)(store, rows, pgi)
    save_sheet(sheet, file)
    return ShowReport(file, view, [shape_name(store, row) for row in rows], rows.tolist())


def _open_run(run: "Run | str | os.PathLike[str]") -> "Run":
    from pgitool.training.runs import Run  # this needs torch

    return run if isinstance(run, Run) else Run(run)


def _resolve_view(view: str | None, run: "Run | None", pgi: str | None, ratio: float | None) -> str:
    """Also refuses the options that the view would ignore."""
    if run is not None and run.task not in VIEW_OF_TASK:
        raise PgiError(f"{run.folder} is a run of `train {run.task}`; name one of `train seg` or `train pu`")
    implied = "pgi" if run is None else VIEW_OF_TASK[run.task]
    view = implied if view is None else view
    check_choice("view", view, tuple(VIEWS))
    if run is not None and view != implied:
        raise PgiError(f"{run.folder} is for --view {implied}; drop --view, or --run")
    if ratio is not None and view != "upsampling":
        raise PgiError("--ratio is for --view upsampling; add that, or drop --ratio")
    if pgi is not None and (run is not None or view == "upsampling"):
        raise PgiError("a network uses its own encoding; drop --pgi")
    return view


def _with_parts(store: Store, rows: np.ndarray) -> np.ndarray:
    rows = rows[store.summary["parts_hash"][rows] != ""]
    if not len(rows):
        raise PgiError(
            f"these shapes of {store.path} have no part labels; name a segmenter with --run, or put a "
            "<name>.seg or <name>_labels.txt beside each and run `pgitool sample` again"
        )
    return rows


def _test_if_any(store: Store, rows: np.ndarray) -> np.ndarray:
    """A network would be flattered by the shapes that it may have been trained on."""
    test = rows[store.summary["split"][rows] == TEST]
    if 0 < len(test) < len(rows):
        log.info("Using the test shapes; --split picks others")
    return test if len(test) else rows
