"""Kept until its last importers have moved."""

from pgitool.threads import worker_count as worker_count
