"""Reading the files that hold shapes."""
