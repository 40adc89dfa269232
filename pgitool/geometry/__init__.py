"""Sampling, layouts and distances in NumPy and Numba."""
