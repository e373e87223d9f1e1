"""How the commands print text for people. All of it comes through here, where control codes are escaped."""

import sys

from dj_resources.control_codes import printable_lines


def print_result(text: str) -> None:
    print(printable_lines(text))


def print_message(text: str) -> None:
    """Print progress, a remark or an error, on standard error."""
    print(printable_lines(text), file=sys.stderr, flush=True)


def print_warning(text: str) -> None:
    print_message(f"Warning: {text}")
