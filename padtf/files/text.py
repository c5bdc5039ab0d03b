"""Normalization of file names, subject names and column headings for comparison."""

from __future__ import annotations

import re
import unicodedata


def normalize_nfc(name: str) -> str:
    """Return the NFC form of `name`. macOS often stores accents as combining characters (NFD)."""
    return unicodedata.normalize("NFC", name)


def casefold_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case or Unicode normalization form."""
    return normalize_nfc(normalize_nfc(name).casefold())


def normalize_token(text: str) -> str:
    """Casefold `text` and remove separators, so that 'Bona Fide', 'bona-fide' and 'BONA_FIDE' compare equal."""
    return re.sub(r"[\s_-]+", "", text).casefold()
