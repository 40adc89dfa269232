"""The on-disk format, and the only code that imports zarr. `docs/format.md` is the specification."""
