"""Files of weights, and those that ship with the package."""
