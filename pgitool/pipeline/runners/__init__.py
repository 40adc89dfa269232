"""Running one job per shard: on threads, with helper processes or on a Dask cluster."""
