"""A store to files that other programs read."""
