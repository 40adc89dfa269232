"""A store's shapes as datasets and streams, with their splits and augmentation."""
