"""Sampling and encoding as per-shard jobs."""
