"""Arguments, and how each way of ending looks. A command's module is imported only when it is called."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from dj_resources.errors import UserError

FAILED, INTERRUPTED = 2, 130


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "dj-assets",
        description="Turn raw files into WebDataset shards and Energon blends, computing only what is stale.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if name not in ("init", "schema"):
            added.add_argument("recipe", metavar="RECIPE", help="the recipe's YAML file")
        return added

    init = command("init", "write a starter recipe with sample data")
    init.add_argument("directory", metavar="DIR", help="where to write it")
    command("check", "validate a recipe, touching no data or network")
    run = command("run", "compute what is stale, and publish it")
    run.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    run.add_argument("--limit", metavar="N", type=_count, help="try it on N rows of each source, and publish nothing")
    status = command("status", "say what is stale and why")
    status.add_argument("--json", action="store_true", help="print one JSON object")
    status.add_argument("--check", action="store_true", help="exit with 1 if anything is stale")
    show = command("show", "print a dataset's rows")
    show.add_argument("dataset", metavar="DATASET")
    show.add_argument("--stage", metavar="S", help="the rows after this stage (default: the last)")
    show.add_argument("--rejected", action="store_true", help="the rows that were set aside, with the reason")
    show.add_argument("--limit", metavar="N", type=_count, help="at most this many (default: 20, or all with --json)")
    show.add_argument("--trial", metavar="N", type=_count, help="the rows of `run --limit N`")
    show.add_argument("--json", action="store_true", help="print JSON Lines")
    explain = command("explain", "trace a row to its file and line, and say what each stage did to it")
    explain.add_argument("key", metavar="KEY", help="the row's _key or id, or FILE:LINE")
    explain.add_argument("--json", action="store_true", help="print one JSON object for each dataset that has it")
    verify = command("verify", "check the published files, load them with Energon, and measure each blend's mixture")
    verify.add_argument("--world-size", metavar="N", type=_count, default=1, help="ranks in training (default: 1)")
    verify.add_argument("--workers", metavar="M", type=_count, default=0, help="loader workers a rank (default: 0)")
    verify.add_argument("--json", action="store_true", help="print one JSON object")
    report = command("report", "write one HTML page on what each stage kept and dropped")
    report.add_argument("--output", "-o", metavar="FILE", help="default: report.html, beside the recipe; - prints it")
    report.add_argument("--trial", metavar="N", type=_count, help="report on `run --limit N`")
    pin = command("pin", "give the published version a file of its own, which no run replaces and gc spares")
    pin.add_argument("name", metavar="NAME", help="a dataset or a blend")
    pin.add_argument("label", metavar="LABEL", help="the file is NAME.LABEL.yaml")
    collect = command("gc", "show what no kept version needs, and with --delete free it")
    collect.add_argument("--delete", "--yes", action="store_true", help="delete it")
    collect.add_argument(
        "--keep", metavar="N", type=_count, default=3, help="the latest versions of each name (default: 3)"
    )
    collect.add_argument("--json", action="store_true", help="print one JSON object, with every path")
    command("convert", "print a Data-Juicer recipe as a native one")
    command("schema", "print the JSON Schema of a recipe")
    ui = command("ui", "open Dagster's UI and daemon, on this machine only")
    ui.add_argument("--port", type=_count, default=3000, help="default: 3000")
    ui.add_argument("--watch", action="store_true", help="run by itself when the source files change")
    return parser


def start() -> NoReturn:
    """The installed command."""
    from dj_assets.cli import process

    process.collect_less()
    process.reuse_memory()
    process.hear_every_interrupt()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code = main()
    if code == INTERRUPTED:
        os._exit(code)  # After a second Ctrl-C, threads may still be waiting for replies.
    gc.freeze()  # Spares the interpreter a last collection on its way out.
    sys.exit(code)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    name = arguments.pop("command")
    try:
        code: int = getattr(import_module(f"dj_assets.cli.{name}"), name)(**arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        print(describe(error), file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("Interrupted. What was finished is kept.", file=sys.stderr)
        return INTERRUPTED
    return code


def describe(error: UserError | OSError) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
