"""The folder of one run, which the submitter and its tasks share.

For each job array it has a script, and for each task a log. Those stay. Its folder `state` has the recipe's text, the
listing of each source, the assignments and the reports. Only the user can read that, and it goes when the run ends.
"""

import secrets
import shlex
import shutil
import sys
import time
from pathlib import Path

from dj_assets.recipe import RecipeFile
from dj_assets.slurm.messages import Assignment, TaskReport

SETUP_VARIABLE = "DJ_SLURM_SETUP"
"""Holds the lines of `slurm.setup`. They are not written into the script, because they may have a key in them."""
SCRIPT = """\
#!/bin/bash
set -e
cd -- {working_folder}
eval "${setup_variable}"
exec {python} -P -m dj_assets.cli.slurm_task {run_folder} {array_name}
"""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = path / "state"

    @classmethod
    def create(cls, recipe_file: RecipeFile) -> "RunFolder":
        """Make a new one, with a copy of the recipe's text, so that a later edit does not reach the tasks."""
        logs = Path(recipe_file.locate(recipe_file.recipe.slurm.logs))
        if "\\" in str(logs):
            message = f"Slurm cannot write logs to {logs}, which has a backslash. Name another folder."
            raise recipe_file.error(message, "slurm", "logs")
        folder = cls(logs / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
        folder.path.mkdir(parents=True)
        (folder.path / ".gitignore").write_text("*\n")
        folder._state.mkdir(mode=0o700)
        folder.recipe_copy.write_bytes(recipe_file.content)
        return folder

    @property
    def run_id(self) -> str:
        return self.path.name.rpartition("-")[2]

    @property
    def recipe_copy(self) -> Path:
        return self._state / "recipe"

    def listing(self, dataset: str) -> Path:
        return self._state / f"{dataset}.listing"

    def log(self, array_name: str, index: int) -> Path:
        return self.path / f"{array_name}.{index}.log"

    def log_pattern(self, array_name: str) -> str:
        """Return the paths of an array's logs as `sbatch --output` takes them."""
        return str(self.path / array_name).replace("%", "%%") + ".%a.log"

    def script(self, array_name: str) -> Path:
        return self.path / f"{array_name}.sh"

    def write_assignment(self, array_name: str, assignment: Assignment) -> None:
        """Write an array's assignment, and the script that carries it out."""
        _write_whole(self._state / f"{array_name}.assignment", assignment.to_text())
        script = SCRIPT.format(
            working_folder=shlex.quote(str(Path.cwd())),
            setup_variable=SETUP_VARIABLE,
            python=shlex.quote(sys.executable),
            run_folder=shlex.quote(str(self.path)),
            array_name=shlex.quote(array_name),
        )
        self.script(array_name).write_text(script, errors="surrogateescape")

    def read_assignment(self, array_name: str) -> Assignment:
        return Assignment.from_text((self._state / f"{array_name}.assignment").read_text())

    def write_report(self, array_name: str, index: int, report: TaskReport) -> None:
        if self._state.exists():  # A task that was cancelled can outlive the run.
            _write_whole(self._state / f"{array_name}.{index}.report", report.to_text())

    def read_report(self, array_name: str, index: int) -> TaskReport:
        """Return a task's report, which is empty if the task has not started."""
        try:
            return TaskReport.from_text((self._state / f"{array_name}.{index}.report").read_text())
        except FileNotFoundError:
            return TaskReport()

    def remove_state(self) -> None:
        shutil.rmtree(self._state, ignore_errors=True)  # A cancelled task may still be writing its report.


def _write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)
