"""The spelling of names."""

import unicodedata


def composed(name: str) -> str:
    """One spelling of accented letters: macOS writes file names decomposed, and people type them composed."""
    return unicodedata.normalize("NFC", name)
