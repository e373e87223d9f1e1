"""The subcommands' arguments and help. Each argument's `dest` is a parameter of the subcommand's function."""

from argparse import ArgumentParser, ArgumentTypeError

from dj_assets.cli.starter import EXAMPLES


def add_commands(parser: ArgumentParser) -> None:
    """Add every subcommand, in the order in which the help lists them."""
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, takes_recipe: bool = True) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        if takes_recipe:
            command.add_argument("recipe", metavar="RECIPE", help="the recipe's YAML file")
        return command

    _init_arguments(add("init", "write a starter recipe or a worked example, with sample data", takes_recipe=False))
    add("check", "validate a recipe, touching no data or network")
    _run_arguments(add("run", "compute what is stale, and publish it"))
    _status_arguments(add("status", "say what is stale and why"))
    _show_arguments(add("show", "print a dataset's rows"))
    _explain_arguments(add("explain", "trace a row to its file and line, and say what each stage did to it"))
    _verify_arguments(
        add("verify", "check the published files, load them with Energon, and measure each blend's mixture")
    )
    _report_arguments(add("report", "write one HTML page on what each stage kept and dropped"))
    _pin_arguments(add("pin", "give the published version a file of its own, which no run replaces and gc spares"))
    _gc_arguments(add("gc", "show what no kept version needs, and with --delete free it"))
    add("convert", "print a Data-Juicer recipe as a native one")
    add("schema", "print the JSON Schema of a recipe", takes_recipe=False)
    _ui_arguments(add("ui", "open Dagster's UI and daemon, on this machine only"))


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


def _add_json_flag(command: ArgumentParser, help_text: str) -> None:
    command.add_argument("--json", dest="as_json", action="store_true", help=help_text)


def _init_arguments(command: ArgumentParser) -> None:
    command.add_argument("directory", metavar="DIR", nargs="?", help="where to write it (default: the example's name)")
    command.add_argument("--example", choices=EXAMPLES, help="write this worked example in place of the starter")


def _run_arguments(command: ArgumentParser) -> None:
    _add_json_flag(command, "print the summary as one JSON object")
    command.add_argument(
        "--limit",
        dest="trial_rows",
        metavar="N",
        type=_whole_number,
        help="try it on N rows of each source, and publish nothing",
    )
    command.add_argument(
        "--no-dagster",
        dest="uses_dagster",
        action="store_false",
        help="leave the run out of Dagster's history, which saves about two seconds",
    )
    command.add_argument(
        "--slurm", dest="uses_slurm", action="store_true", help="run the steps as Slurm job arrays, and wait for them"
    )


def _status_arguments(command: ArgumentParser) -> None:
    _add_json_flag(command, "print one JSON object")
    command.add_argument("--check", dest="fail_if_stale", action="store_true", help="exit with 1 if anything is stale")


def _show_arguments(command: ArgumentParser) -> None:
    command.add_argument("dataset", metavar="DATASET")
    command.add_argument("--stage", metavar="S", help="the rows after this stage (default: the last)")
    command.add_argument("--rejected", action="store_true", help="the rows that were set aside, with the reason")
    command.add_argument(
        "--limit", metavar="N", type=_whole_number, help="at most this many (default: 20, or all with --json)"
    )
    command.add_argument(
        "--trial", dest="trial_rows", metavar="N", type=_whole_number, help="the rows of `run --limit N`"
    )
    _add_json_flag(command, "print JSON Lines")


def _explain_arguments(command: ArgumentParser) -> None:
    command.add_argument("key", metavar="KEY", help="the row's _key or id, or FILE:LINE")
    _add_json_flag(command, "print one JSON object for each dataset that has it")


def _verify_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "--world-size", metavar="N", type=_whole_number, default=1, help="ranks in training (default: 1)"
    )
    command.add_argument(
        "--workers",
        dest="workers_per_rank",
        metavar="M",
        type=_whole_number,
        default=0,
        help="loader workers a rank (default: 0)",
    )
    _add_json_flag(command, "print one JSON object")


def _report_arguments(command: ArgumentParser) -> None:
    command.add_argument("--output", "-o", metavar="FILE", help="default: report.html, beside the recipe; - prints it")
    command.add_argument("--trial", metavar="N", type=_whole_number, help="report on `run --limit N`")


def _pin_arguments(command: ArgumentParser) -> None:
    command.add_argument("name", metavar="NAME", help="a dataset or a blend")
    command.add_argument("label", metavar="LABEL", help="the file is NAME.LABEL.yaml")


def _gc_arguments(command: ArgumentParser) -> None:
    command.add_argument("--delete", "--yes", action="store_true", help="delete it")
    command.add_argument(
        "--keep",
        dest="keep_latest",
        metavar="N",
        type=_whole_number,
        default=3,
        help="the latest versions of each name (default: 3)",
    )
    _add_json_flag(command, "print one JSON object, with every path")


def _ui_arguments(command: ArgumentParser) -> None:
    command.add_argument("--port", type=_whole_number, default=3000, help="default: 3000")
    command.add_argument("--watch", action="store_true", help="run by itself when the source files change")
