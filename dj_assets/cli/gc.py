"""`dj-assets gc` lists the files in the output that nothing needs, and with `--delete` deletes them."""

import json

from dj_assets.api.text_output import format_size
from dj_assets.cli.messages import print_message, print_warning
from dj_assets.cli.terminal import print_table, printing_results
from dj_assets.maintenance.gc import GarbageReport, collect_garbage, find_garbage
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster


def gc(recipe: str, delete: bool, keep_latest: int, as_json: bool) -> int:
    """`keep_latest` is how many of each dataset's and blend's latest versions stay, even if nothing else needs them."""
    plan = plan_without_dagster(load_recipe(recipe), read_only=True)

    def print_report(report: GarbageReport) -> None:
        with printing_results():
            if as_json:
                _print_json(report, delete)
            else:
                _print_versions(report)
                _print_garbage(report)
                _print_totals(report)

    if delete:
        report = collect_garbage(plan, keep_latest, before_deleting=print_report)
    else:
        report = find_garbage(plan, keep_latest)
        print_report(report)

    for error in dict.fromkeys(report.missing_inputs.values()):
        names = ", ".join(name for name, its_error in report.missing_inputs.items() if its_error == error)
        print_warning(f"{names}: only what has been published is kept, because an input cannot be read. {error}")
    if report.pointers_outside_recipe:
        pointers = ", ".join(report.pointers_outside_recipe)
        advice = "Where no other recipe makes it, delete the file to let gc free its versions."
        print_message(f"Kept, though not in this recipe: {pointers}. {advice}")
    if report.garbage and delete:
        print_message(f"Deleted {format_size(report.garbage_bytes)}.")
    elif report.garbage:
        print_message("Nothing was deleted. Add --delete to do it.")
    return 0


def _print_json(report: GarbageReport, delete: bool) -> None:
    sizes = {"output": report.output_bytes, "unneeded": report.garbage_bytes, "input": report.input_bytes}
    print(json.dumps({"kept": report.kept_versions, "unneeded": report.garbage, "bytes": sizes, "deleted": delete}))


def _print_versions(report: GarbageReport) -> None:
    rows = [[version, f"kept: {reason}"] for version, reason in report.kept_versions.items()]
    rows += [[version, "to go"] for version in report.dropped_versions]
    if rows:
        print_table(["version", ""], sorted(rows))
        print()


def _print_garbage(report: GarbageReport) -> None:
    rows: list[list[str | int]] = []
    for kind, paths in report.garbage.items():
        rows.append([kind, len(paths), format_size(report.bytes_of(paths))])
    if rows:
        print_table(["not needed", "files", "size"], rows)
        print()


def _print_totals(report: GarbageReport) -> None:
    if report.missing_inputs:  # A comparison with a part of the input would mislead.
        needed = format_size(report.output_bytes - report.garbage_bytes) if report.garbage else "All"
        print(f"The output has {format_size(report.output_bytes)}. {needed} of it is needed.")
        return
    input_bytes = max(report.input_bytes, 1)
    output_ratio = report.output_bytes / input_bytes
    total = f"The output has {format_size(report.output_bytes)}, {output_ratio:,.1f} for each byte of input."
    if report.garbage:
        needed_bytes = report.output_bytes - report.garbage_bytes
        print(f"{total} {format_size(needed_bytes)} of it is needed, {needed_bytes / input_bytes:,.1f} a byte.")
    else:
        print(f"{total} All of it is needed.")
