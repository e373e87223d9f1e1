"""The entry point: calls the chosen subcommand, and turns errors and interrupts into messages and exit codes."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from dj_assets.api.errors import describe_error
from dj_assets.cli.arguments import add_commands
from dj_assets.cli.messages import print_message
from dj_resources.control_codes import printable
from dj_resources.errors import UserError

EXIT_FAILED = 2
EXIT_INTERRUPTED = 130
COMMANDS_THAT_MUST_FINISH = ("run", "status", "verify", "gc")
"""These still have work to do or a verdict to give after they print, so they fail if a closed pipe cuts them short.

They carry on when only standard output is closed: see `terminal.printing_results`.
"""


def start() -> NoReturn:
    """Run `main` as the installed command, which has the process to itself and may tune it."""
    from dj_assets.cli import process

    process.collect_garbage_rarely()
    process.reuse_memory()
    process.switch_threads_often_at_first()
    process.escape_logs_and_tracebacks()
    process.print_logged_warnings()
    process.resend_dropped_interrupts()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    exit_code = main()
    if exit_code == EXIT_INTERRUPTED:
        os._exit(exit_code)  # After a second Ctrl-C, threads may still be waiting for a model's replies.
    gc.freeze()  # Spares the interpreter a last collection on its way out.
    sys.exit(exit_code)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return its exit code."""
    arguments = vars(build_parser().parse_args(argv))
    command_name = arguments.pop("command")
    try:
        exit_code = _import_command(command_name)(**arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        from dj_assets.cli.terminal import discard_output

        discard_output()  # The reader has gone, as after `| head`.
        return EXIT_FAILED if command_name in COMMANDS_THAT_MUST_FINISH else 0
    except (UserError, OSError) as error:
        print_message(describe_error(error))
        return EXIT_FAILED
    except KeyboardInterrupt:
        print_message("Interrupted. What was finished is kept.")
        return EXIT_INTERRUPTED
    return exit_code


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "dj-assets",
        description="Turn raw files into WebDataset shards and Energon blends, computing only what is stale.",
    )
    add_commands(parser)
    return parser


def _import_command(name: str) -> Callable[..., int]:
    """Import only the subcommand that was chosen, so that start-up does not wait for the other subcommands' imports."""
    command: Callable[..., int] = getattr(import_module(f"dj_assets.cli.{name}"), name)
    return command
