"""The sheets that show a network's output."""

import numpy as np
import torch

from pgitool.data.dataset import ShapeDataset
from pgitool.devices import torch_threads
from pgitool.errors import PgiError
from pgitool.geometry.shapes import Labels
from pgitool.io.problems import blaming
from pgitool.models.registry import ModelLike
from pgitool.pictures.clouds import Camera, draw_cloud
from pgitool.pictures.images import height_colours
from pgitool.pictures.sheet import Cell, Panel, Sheet
from pgitool.report import log
from pgitool.store.format import NONE
from pgitool.store.store import Store
from pgitool.tasks.pu.models import load_upsampler
from pgitool.tasks.pu.upsample import upsample_cloud
from pgitool.tasks.seg.data import LabelledPoints, known_categories, parts_in
from pgitool.tasks.seg.scores import score_shape
from pgitool.tasks.seg.segmenter import Segmenter
from pgitool.tools.show.settings import MAX_RATIO
from pgitool.tools.show.views import legend, shapes_in_order, titles, upright
from pgitool.training.runs import Run
from pgitool.writers.parts import part_colours

SEGMENTED, UPSAMPLED = 220, 340  # pixels a side
MOST_UPSAMPLED = 8192  # points of a shape; no gaps show between more


def rows_known_to(store: Store, rows: np.ndarray, run: Run) -> np.ndarray:
    rows = rows[known_categories(store, rows, run.settings["parts"])]
    if not len(rows):
        known = ", ".join(run.settings["parts"])
        raise PgiError(f"{run.folder} knows the category of none of these shapes", f"it knows: {known}")
    return rows


@torch.no_grad()
def prediction_sheet(
    store: Store, rows: np.ndarray, run: Run, model: ModelLike, workers: int | None, device: str | None
) -> Sheet:
    segmenter = Segmenter(run, model, device, store)
    parts = parts_in(store, rows, segmenter.parts)
    dataset, cells = ShapeDataset(LabelledPoints(store, parts, segmenter.settings, None), rows), []
    for item, shape in enumerate(shapes_in_order(store, rows, None)):
        *inputs, stored, _ = dataset.batch(torch.tensor([item]))
        points, category = upright(shape), list(parts)[int(inputs[-1])]
        with torch_threads(workers):
            logits = segmenter.logits(inputs)
        predicted, truth = (both[0, : len(points)].cpu().numpy() for both in (logits.argmax(dim=2), stored))
        names, drawn = parts[category], {"predicted": predicted}
        if (truth != NONE).any():
            score = score_shape(category, truth, predicted, len(names))
            drawn = {"stored": truth, f"predicted: {score.accuracy:.1%} right": predicted}
        colours = part_colours(len(names))
        panels = [Panel(draw_cloud(points, colours[drawn[text]], SEGMENTED), text) for text in drawn]
        shown = Labels(np.concatenate(list(drawn.values())), names)
        cells.append(Cell(*titles(store, shape), panels, legend(shown)))
    return Sheet("Parts", f"Predicted by {run.folder}, beside the stored labels where there are any.", cells)


def upsampling_sheet(
    store: Store, rows: np.ndarray, run: Run | None, ratio: float, workers: int | None, device: str | None
) -> Sheet:
    if not 1 <= ratio <= MAX_RATIO:
        raise PgiError(f"ratio must be between 1 and {MAX_RATIO}, not {ratio}")
    method, cells = load_upsampler(None if run is None else run.folder, store, device), []
    if store.summary["count"][rows].max() > MOST_UPSAMPLED:
        log.info("Taking %d of each shape's points, at random", MOST_UPSAMPLED)
    for shape in shapes_in_order(store, rows, None):
        sparse, named = upright(shape)[:MOST_UPSAMPLED], titles(store, shape)
        with torch_threads(workers), blaming(named[1]):
            dense = upsample_cloud(sparse, ratio, method).points
        camera = Camera.fitting(dense)  # one for both, so that points are the same size before and after
        panels = [
            Panel(draw_cloud(points, height_colours(points), UPSAMPLED, camera), f"{len(points):,} points")
            for points in (sparse, dense)
        ]
        cells.append(Cell(*named, panels))
    return Sheet(f"Upsampling, {ratio:g}×", f"Before and after, with {method.name}.", cells)
