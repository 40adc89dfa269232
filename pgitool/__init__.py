"""Point geometry images: 3D shapes as small images."""
