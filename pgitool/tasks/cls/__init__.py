"""Shape classification."""
