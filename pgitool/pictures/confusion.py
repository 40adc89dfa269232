"""A confusion matrix, for two classes or for hundreds."""

from pathlib import Path
from typing import Any

import numpy as np

from pgitool.pictures.figure import FAINT, INK, RULE, picture
from pgitool.pictures.text import Lettering

SIDE = 640  # pixels that the matrix aims for
LARGEST_CELL, LEAST_CELL = 110, 24
CROWDED_CLASSES, CROWDED_CELL = 60, 12  # with more classes, cells are this small and hold no number
MOST_CLASSES = 400  # drawn; of more, those with the most mistakes
NAME_ROOM = 190
MARGIN, HEADER, AXIS_TITLE = 24, 66, 30
LEAST_WIDTH = 600  # for the header
RIGHT, WRONG = np.array([31, 102, 189]), np.array([214, 48, 49])
FAINTEST = 0.16  # of a full colour, so that one shape in thousands still shows


def save_confusion(confusion: np.ndarray, classes: list[str], file: Path) -> None:
    """Draw counts by true class (rows) and predicted class (columns) to a PNG."""
    right, total = int(confusion.trace()), int(confusion.sum())
    title = f"{right / max(total, 1):.1%} right: {right:,} of {total:,} shapes"
    note = "Blue is right and red is wrong; the deeper, the larger a share of its row."
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    if len(classes) > MOST_CLASSES:
        note += f" These are the {MOST_CLASSES} of {len(classes):,} classes with the most mistakes."
        mistakes = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
        kept = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
        confusion, shares = confusion[np.ix_(kept, kept)], shares[np.ix_(kept, kept)]
        classes = [classes[label] for label in kept]

    count = len(classes)
    cell = CROWDED_CELL if count > CROWDED_CLASSES else min(max(SIDE // count, LEAST_CELL), LARGEST_CELL)
    lettering, size, side = Lettering(classes), min(14, cell - 2), cell * count
    names = [lettering.fit(name, size, NAME_ROOM) for name in classes]
    longest = int(max(lettering.width(name, size) for name in names)) + 8
    upright = longest > cell  # the names of the columns
    left, top = MARGIN + AXIS_TITLE + longest, MARGIN + HEADER + AXIS_TITLE + (longest if upright else 22)
    width, height = max(left + side + MARGIN, LEAST_WIDTH), top + side + MARGIN
    depth = np.where(confusion > 0, FAINTEST + (1 - FAINTEST) * np.sqrt(shares), 0)

    with picture(file, width, height, [(left, top, _cells(depth, cell))]) as figure:

        def write(x: float, y: float, text: str, size: float, colour: str = INK, **how: Any) -> None:
            font = lettering.font(size)
            figure.text(x / width, 1 - y / height, text, fontproperties=font, color=colour, **how)

        write(MARGIN, MARGIN + 18, title, 20)
        write(MARGIN, MARGIN + 40, note, 13, FAINT)
        write(left + side / 2, MARGIN + HEADER + 14, "predicted class", 14, FAINT, ha="center")
        write(MARGIN, top + side / 2, "true class", 14, FAINT, rotation=90, va="center")
        for label, name in enumerate(names):
            middle = (label + 0.5) * cell
            write(left - 8, top + middle, name, size, ha="right", va="center_baseline")
            write(left + middle, top - 8, name, size, ha="center", va="bottom", rotation=90 * upright)
        if count <= CROWDED_CLASSES:
            for row, column in np.argwhere(confusion):
                text, colour = str(confusion[row, column]), "white" if depth[row, column] > 0.62 else INK
                digits = min(cell / 4 + 6, 20, 1.3 * cell / len(text))
                x, y = left + (column + 0.5) * cell, top + (row + 0.5) * cell
                write(x, y, text, digits, colour, ha="center", va="center_baseline")


def _cells(depth: np.ndarray, cell: int) -> np.ndarray:
    """The matrix as pixels, ruled more strongly at every tenth class to lead the eye from its name."""
    hues = np.where(np.eye(len(depth), dtype=bool)[..., None], RIGHT, WRONG)
    colours = np.rint(255 + depth[..., None] * (hues - 255)).astype(np.uint8)
    pixels = np.pad(colours.repeat(cell, 0).repeat(cell, 1), ((0, 1), (0, 1), (0, 0)), constant_values=255)
    rule = np.array(list(bytes.fromhex(RULE[1:])))
    pixels[::cell] = pixels[:, ::cell] = rule
    if len(depth) > 20:
        pixels[:: 10 * cell] = pixels[:, :: 10 * cell] = rule - 45
    return pixels
