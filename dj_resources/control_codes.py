"""Escapes the characters that a terminal would act on, so that a text or a file's name cannot move the cursor."""

import logging
import re

UNPRINTABLE = re.compile(
    "["
    "\x00-\x1f\x7f-\x9f"  # Control characters.
    "\u2028\u2029"  # Line and paragraph separators.
    "\u202a-\u202e\u2066-\u2069"  # Marks that change the direction of the text.
    "\ud800-\udfff"  # Surrogates, which cannot be encoded.
    "]"
)


def printable(text: str) -> str:
    """Return the text on one line, with each character that a terminal would act on written as a Python escape."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0]).strip("'"), text)


def printable_lines(text: str) -> str:
    """Like `printable`, for a message that may have several lines."""
    return "\n".join(map(printable, text.split("\n")))


def printable_json(text: str) -> str:
    """Return one line of JSON with the same value, in which those characters are written as JSON's escapes."""
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def escape_log_record(record: logging.LogRecord) -> bool:
    """A filter for a logger whose formatter cannot be chosen. It escapes the message, and lets every record through."""
    if isinstance(record.msg, str):
        record.msg = printable_lines(record.msg)
    return True
