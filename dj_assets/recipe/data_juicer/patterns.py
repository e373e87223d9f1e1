"""Translates regular expressions from Python's syntax, which Data-Juicer has, to Rust's."""

import re

ESCAPE = r"\\[pPx]\{[^}]*\}|\\."
NAMED_CLASS = r"\[:\^?\w+:\]"
CHARACTER_CLASS = rf"\[\^?\]?(?:{NAMED_CLASS}|\\.|[^\]\\])*\]"
REPETITION = r"\{\d+\}|\{\d*,\d*\}"
TOKEN = re.compile(f"{ESCAPE}|{CHARACTER_CLASS}|{REPETITION}|.", re.DOTALL)
TOKEN_IN_CLASS = re.compile(f"{ESCAPE}|{NAMED_CLASS}|&&|~~|.", re.DOTALL)

BRACKETS = {r"\<": "<", r"\>": ">"}
"""In Rust's syntax these escapes are word boundaries."""
RUST_TOKENS = BRACKETS | {r"\Z": r"\z", "{": r"\{"}
RUST_TOKENS_IN_CLASS = BRACKETS | {"[": r"\[", "&&": "&", "~~": "~"}
"""In Rust's syntax a class may have other classes and set operators in it."""

END_DIFFERENCE = (
    r"here $ matches only at the text's very end, and in Data-Juicer also before a last line feed. Write \n?\Z to take"
    r" that line feed too, or \Z to leave such a text as it is."
)


def to_rust_syntax(pattern: str) -> str:
    return "".join(map(_translate_token, TOKEN.findall(pattern)))


def _translate_token(token: str) -> str:
    if token.startswith("["):
        return "[" + "".join(RUST_TOKENS_IN_CLASS.get(each, each) for each in TOKEN_IN_CLASS.findall(token[1:]))
    if token.startswith("{,"):
        return "{0" + token[1:]
    return RUST_TOKENS.get(token, token)


def has_end_anchor(pattern: str) -> bool:
    """Return whether a `$` stands for the end of the text, and not of a line. Rust's syntax has none like Python's."""
    return "$" in TOKEN.findall(pattern) and not re.search(r"\(\?[a-z]*m", pattern)
