"""Segmentation metrics, by ShapeNetPart's convention."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from pgitool.data.dataset import Shapes
from pgitool.report import Advance
from pgitool.tasks.seg.data import Parts


class ShapeScore(NamedTuple):
    category: str
    right: int  # points
    points: int
    iou: float  # the mean over the category's parts


def score_shape(category: str, truth: np.ndarray, predicted: np.ndarray, parts: int) -> ShapeScore:
    """Points whose truth is -1 do not count. A part in neither truth nor prediction scores 1."""
    truth, predicted = truth[truth >= 0], predicted[truth >= 0]
    both = np.bincount(truth[truth == predicted], minlength=parts)
    either = np.bincount(truth, minlength=parts) + np.bincount(predicted, minlength=parts) - both
    return ShapeScore(
        category, int(both.sum()), len(truth), float(np.where(either, both / np.maximum(either, 1), 1).mean())
    )


@torch.no_grad()
def score_shapes(
    model: torch.nn.Module, dataset: Shapes, parts: Parts, advance: Advance = lambda done: None
) -> Iterator[ShapeScore]:
    device, categories = next(model.parameters()).device, list(parts)
    for *inputs, truth, _ in dataset.batches(16):
        predicted = model(*(part.to(device) for part in inputs)).argmax(dim=2).cpu().numpy()
        for number, true, guess in zip(inputs[-1].tolist(), truth.numpy(), predicted, strict=True):
            yield score_shape(categories[number], true, guess, len(parts[categories[number]]))
        advance(len(truth))


def summarise(scores: list[ShapeScore]) -> dict[str, Any]:
    def means(some: list[ShapeScore]) -> dict[str, float]:
        accuracy = sum(score.right for score in some) / sum(score.points for score in some)
        return {
            "accuracy": accuracy,
            "instance_miou": float(np.mean([s.iou for s in some])),
            "shapes": len(some),
        }

    names = sorted({score.category for score in scores})
    categories = {name: means([score for score in scores if score.category == name]) for name in names}
    class_miou = float(np.mean([each["instance_miou"] for each in categories.values()]))
    return {**means(scores), "class_miou": class_miou, "categories": categories}
