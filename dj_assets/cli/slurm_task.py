"""What each task of `dj-assets run --slurm` runs on its node. It is not a command for users."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from dj_assets.api.errors import describe_error
from dj_assets.api.trial import as_trial
from dj_assets.cli import process
from dj_assets.cli.main import EXIT_FAILED, EXIT_INTERRUPTED
from dj_assets.pipeline import load_recipe
from dj_assets.recipe.loading import RecipeText
from dj_assets.slurm.run_folder import RunFolder
from dj_assets.slurm.task import Task
from dj_resources.errors import UserError


def start(run_folder: str, array_name: str) -> NoReturn:
    process.collect_garbage_rarely()
    process.reuse_memory()
    process.escape_logs_and_tracebacks()
    process.print_logged_warnings()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Slurm sends it some time before it kills the task.

    folder = RunFolder(Path(run_folder))
    task = Task(folder, array_name)
    assignment = task.assignment
    try:
        text = RecipeText(assignment.recipe_label, Path(assignment.recipe_path), folder.recipe_copy.read_bytes())
        recipe_file = load_recipe(text)
        is_complete = task.run(as_trial(recipe_file, assignment.trial) if assignment.trial else recipe_file)
    except (UserError, OSError) as error:
        task.record_error(describe_error(error))
        is_complete = False
    except KeyboardInterrupt:
        task.end_by_signal()
        os._exit(EXIT_INTERRUPTED)
    task.end(is_complete)
    sys.exit(0 if is_complete else EXIT_FAILED)


if __name__ == "__main__":
    start(*sys.argv[1:])
