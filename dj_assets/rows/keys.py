"""Escapes a row's key, the name that identifies the row, so that it can also name the row's files in a tar shard."""

import polars as pl

UNSAFE_IN_KEY = ["%", ".", "/", "\\", "\x7f", *map(chr, range(32))]
"""The escape character itself, the dot at which WebDataset ends a key, path separators, and control characters."""


def escape_key(text: pl.Series) -> pl.Series:
    """Percent-encode the characters that a WebDataset key cannot hold. `urllib.parse.unquote` reverses this."""
    return text.str.replace_many(UNSAFE_IN_KEY, [f"%{ord(char):02X}" for char in UNSAFE_IN_KEY])
