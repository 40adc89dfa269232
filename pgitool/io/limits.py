"""Sizes above which a file is refused. Below them, time and memory grow in step with the file."""

from pgitool.errors import ShapeError

MAX_FILE_BYTES = 8 * 2**30
MAX_POINTS = 200_000_000  # Points of a cloud or vertices of a mesh; indices fit in int32.
MAX_PARTS = 4096  # different labels of one shape
MAX_FACES = 200_000_000
MAX_CONCAVE_CORNERS = 20_000  # Ear clipping is quadratic at worst. Convex polygons have no limit.
MAX_PACKED_SHAPES = 5_000_000
MAX_HEADER_BYTES = 2**20
MAX_CELL_BYTES = 255  # Longer text in a cell of a table is cut short.
MAX_EXPANSION = 2_000  # Decoded bytes for each stored byte; deflate reaches 1,032.
MAX_COORDINATE = 1e60  # Squared areas must not overflow float64.


def check_limit(count: int, limit: int, what: str) -> None:
    """Refuse a count, declared or real, before anything of that size is allocated."""
    if count < 0:
        raise ShapeError(f"declares {count:,} {what}", "export it again")
    if count > limit:
        raise ShapeError(
            f"{count:,} {what} are more than the limit of {limit:,}",
            "if that count is right, split or thin the file, otherwise export it again",
        )
