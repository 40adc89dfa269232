"""Classification metrics."""

import numpy as np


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


def most_confused(confusion: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """Up to `most` of (true class, predicted class, count), commonest first."""
    mistakes = [(int(t), int(p), int(confusion[t, p])) for t, p in np.argwhere(confusion) if t != p]
    return sorted(mistakes, key=lambda mistake: -mistake[2])[:most]
