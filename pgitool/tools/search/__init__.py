"""Shape search on a store's vectors."""
