"""Expands the macros without arguments in LaTeX source. It is plain Python, and so may run in a worker process."""

import re

import polars as pl

NAME = r"\\[a-zA-Z0-9]+"
DEFINITIONS = (
    re.compile(rf"\\newcommand\*?\{{({NAME})\}}\{{(.*)\}}$", re.MULTILINE),
    re.compile(rf"\\def\s*({NAME})\s*\{{(.*)\}}$", re.MULTILINE),
)
MAX_GROWTH = 10
MIN_LIMIT_CHARS = 1_000_000
"""Macros that are made of one another can double a text with each definition, so its growth is bounded."""


def expand_each(texts: pl.DataFrame) -> pl.DataFrame:
    return pl.Series("text", map(_expand, texts["text"]), pl.String).to_frame()


def _expand(text: str) -> str:
    """Return the text with each macro expanded once, in the order of the definitions."""
    max_chars = max(MAX_GROWTH * len(text), MIN_LIMIT_CHARS)
    macros = {name: value for definition in DEFINITIONS for name, value in definition.findall(text)}
    for name, value in macros.items():
        if len(text) + text.count(name) * (len(value) - len(name)) <= max_chars:
            template = value.replace("\\", r"\\") + r"\g<1>"
            text = re.sub(re.escape(name) + "([^a-zA-Z0-9])", template, text)
    return text
