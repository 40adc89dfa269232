"""Sheets of a store's shapes."""
