"""The choices of `export`. Light enough for `--help` to import."""

FORMATS = ("npz", "npy", "png", "ply")
