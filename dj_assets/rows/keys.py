"""A row's key, which also names its sample inside a shard."""

import polars as pl

UNSAFE_IN_KEY = ["%", ".", "/", "\\", "\x7f", *map(chr, range(32))]


def escape_key(text: pl.Series) -> pl.Series:
    """Percent-encode the characters that a WebDataset key cannot hold. `urllib.parse.unquote` reverses this."""
    return text.str.replace_many(UNSAFE_IN_KEY, [f"%{ord(char):02X}" for char in UNSAFE_IN_KEY])
