"""Point-cloud upsampling."""
