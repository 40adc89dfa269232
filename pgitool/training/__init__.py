"""The one trainer, its runs, optimisers and ranks."""
