"""What all pictures share: a matplotlib figure measured in pixels, its look, and its way to a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgitool.files import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 72  # so that a font's points are pixels too
INK, FAINT, RULE = "#1f2933", "#66727f", "#e1e5ea"
STYLE: dict[str, Any] = {
    "font.size": 14,
    "text.parse_math": False,  # a `$` in a name is a `$`
    "text.color": INK,
    "axes.labelcolor": FAINT,
    "axes.edgecolor": FAINT,
    "axes.titlesize": 16,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "grid.color": RULE,
    "legend.frameon": False,
}


@contextmanager
def picture(file: Path, width: int, height: int) -> Iterator["Figure"]:
    """A figure that is saved as a PNG when the block ends. The user's matplotlibrc does not apply."""
    from matplotlib import style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    with style.context(["default", STYLE]):
        figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI)
        canvas = FigureCanvasAgg(figure)
        yield figure
        png = BytesIO()
        canvas.print_png(png, metadata={"Software": "pgitool"})
    write_whole(file, png.getvalue())
