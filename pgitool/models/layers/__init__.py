"""Operators that several networks share."""
