"""Classification metrics."""

import numpy as np

BINS = 15


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts by true class (rows) and predicted class (columns)."""
    return np.bincount(truth * classes + predicted, minlength=classes * classes).reshape(classes, classes)


def accuracies(confusion: np.ndarray) -> dict[str, float]:
    """Overall accuracy, and the mean of the accuracies of the classes that occur."""
    right, shapes = confusion.diagonal(), confusion.sum(axis=1)
    return {
        "accuracy": float(right.sum() / shapes.sum()),
        "class_accuracy": float((right[shapes > 0] / shapes[shapes > 0]).mean()),
    }


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between the top probability and the accuracy, in equally wide bins (Guo et al., 2017)."""
    top, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bins = np.minimum((top * BINS).astype(np.int64), BINS - 1)
    return float(np.abs(np.bincount(bins, top - right)).sum() / len(truth))


def most_confused(confusion: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """Up to `most` of (true class, predicted class, count), commonest first."""
    mistakes = [(int(t), int(p), int(confusion[t, p])) for t, p in np.argwhere(confusion) if t != p]
    return sorted(mistakes, key=lambda mistake: -mistake[2])[:most]
