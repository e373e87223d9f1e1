"""How the commands print text for people. All of it comes through here, where control codes are escaped."""

import sys
from collections.abc import Iterable

from dj_resources.control_codes import printable_lines
from dj_resources.errors import UserError


def print_result(text: str) -> None:
    print(printable_lines(text))


def print_message(text: str) -> None:
    """Print progress, a remark or an error, on standard error."""
    print(printable_lines(text), file=sys.stderr, flush=True)


def print_warning(text: str) -> None:
    print_message(f"Warning: {text}")


def describe_error(error: UserError | OSError) -> str:
    """Return the message for an error that the user can mend. It leaves out an `OSError`'s `[Errno N]`."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    return error.strerror


def describe_failures(errors: Iterable[Exception]) -> list[str]:
    """Return each distinct message once. An error that is a bug is raised as it is, because it needs its traceback."""
    messages = []
    for error in errors:
        if not isinstance(error, UserError | OSError):
            raise error
        messages.append(describe_error(error))
    return list(dict.fromkeys(messages))
