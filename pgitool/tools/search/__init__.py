"""Shape search on cached PE-Net vectors."""
