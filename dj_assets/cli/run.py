"""`dj-assets run` computes what is stale, publishes it, and prints a summary.

A *trial* is a run on `trial_rows` rows of each source, which publishes nothing.
"""

import json
import sys
import time
from contextlib import closing, nullcontext, redirect_stdout

from dj_assets.api.displays import standard_error_display
from dj_assets.api.run_result import RunResult
from dj_assets.api.running import Run
from dj_assets.api.trial import as_trial
from dj_assets.cli.messages import print_message, print_warning
from dj_assets.cli.process import sigterm_as_interrupt
from dj_assets.cli.terminal import can_print_bold, printing_results
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster
from dj_assets.slurm.signals import fatal_signals_as_interrupt


def run(recipe: str, as_json: bool, trial_rows: int | None, uses_dagster: bool, uses_slurm: bool) -> int:
    started_at = time.monotonic()
    recipe_file = load_recipe(recipe)
    if trial_rows is not None:
        recipe_file = as_trial(recipe_file, trial_rows)
    display = standard_error_display()
    plan = plan_without_dagster(recipe_file, read_only=False, reads_sources=not uses_slurm)
    current_run = Run(plan, display, uses_slurm=uses_slurm)
    hangup_handling = fatal_signals_as_interrupt() if uses_slurm else nullcontext()
    try:
        # Standard output is reserved for the summary, so what a user's function prints goes to standard error.
        with closing(display), redirect_stdout(sys.stderr), sigterm_as_interrupt(), hangup_handling:
            current_run.execute(uses_dagster)
    finally:  # A run that fails or is interrupted may still have published some datasets.
        _print_summary(current_run.result(), as_json)

    ending = "Done" if current_run.stale_steps else "Nothing was stale. Done"
    print_message(f"{ending} in {time.monotonic() - started_at:.1f} s.")
    return 0


def _print_summary(result: RunResult, as_json: bool) -> None:
    if result.datasets or result.blends or not result.unfinished:
        with printing_results():
            print(json.dumps(result.to_dict()) if as_json else f"\n{result.to_text(can_print_bold())}\n")
    for warning in result.warnings:
        print_warning(warning)
