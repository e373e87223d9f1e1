"""Prints results on standard output, which may be a terminal, a file or a pipe that has been closed."""

import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from dj_assets.api.text_output import format_table


@contextmanager
def printing_results() -> Iterator[None]:
    """Flush what the block prints. If the output's reader has gone, as after `| head`, leave the block and carry on."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        discard_output()


def discard_output() -> None:
    """Send standard output nowhere. On a closed pipe every write fails, and so does Python's own flush at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str | int]],
    shrink: Collection[str] = (),
    cut_at_start: Collection[str] = (),
) -> None:
    """Print a table, as `format_table` makes it."""
    print(format_table(header, rows, shrink, can_print_bold(), cut_at_start))


def can_print_bold() -> bool:
    return sys.stdout.isatty() and "NO_COLOR" not in os.environ
