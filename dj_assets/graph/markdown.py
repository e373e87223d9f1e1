"""Users' text inside Markdown."""

import re


def escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|~#!&@$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
