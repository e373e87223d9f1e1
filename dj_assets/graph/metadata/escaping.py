"""Makes a user's text safe to show in Dagster's UI."""

import re

MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\`*\[\]<>|~#!&@$]
    | (?<![^\W_])_  # An underscore is syntax unless it has a letter or a digit before it,
    | _(?![^\W_])   # and another after it.
    """,
    re.VERBOSE,
)


def escape_markdown(text: str) -> str:
    """Return the text on one line, with a backslash before each character that Markdown could interpret."""
    one_line = " ".join(text.split())
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line)


def escape_unstorable(text: str) -> str:
    """Return the text with escapes for NUL and lone surrogates, which a database or the UI's JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
