"""The choices of `export`. Light enough for `--help` to import."""

SHAPE_FORMATS = ("npz", "npy", "png", "ply")
FORMATS = (*SHAPE_FORMATS, "onnx")
