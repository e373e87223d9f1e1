"""How the commands word errors and warnings."""

import sys

from dj_resources.errors import UserError


def describe_error(error: UserError | OSError) -> str:
    """Return the message for an error that the user can mend. It leaves out an `OSError`'s `[Errno N]`."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    return error.strerror


def print_warning(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr, flush=True)
