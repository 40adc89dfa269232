"""One module a file format. Each has `read(data, path) -> Shape` and a line in `pgitool.io.read.READERS`."""
