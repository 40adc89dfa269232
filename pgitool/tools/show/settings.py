"""The choices and limits of `show`. Light enough for `--help` to import."""

VIEWS = {"pgi": 12, "parts": 12, "upsampling": 6, "neighbours": 6, "map": 120}
"""How many shapes each view draws by default."""

MAX_SHAPES = 120
MAX_POINTS = 40_000  # of a file, that are drawn
MAX_RATIO = 16
MAX_HITS = 20
MAX_CLUSTERS = 200
