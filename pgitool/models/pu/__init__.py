"""Upsamplers."""
