"""Shows a run's progress on standard error: a live bar on a terminal, and plain lines in a log.

Progress is counted in results: one for each piece of the source, or one in all for a step on the whole dataset.
"""

import sys
import threading
import time

from dj_assets.cli.messages import print_message
from dj_assets.cli.process import return_freed_memory
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.runner import IncompleteStep
from dj_assets.engine.step import Step
from dj_resources.control_codes import printable

LOG_INTERVAL_SECONDS = 10.0


class ProgressDisplay(Progress):
    """Shows one step at a time. It also keeps each step's outcome or error, for the summary of the run."""

    def __init__(self) -> None:
        self.outcomes: dict[str, StepOutcome] = {}
        """The outcome of each finished step by its name, such as `web/filter`."""
        self.errors: list[Exception] = []
        self._lock = threading.Lock()
        self._bar: _ProgressBar | None = None

        # The step that is running.
        self._step_name = ""
        self._stale_count = 0
        self._computed_count = 0
        self._note = ""
        self._started_at = 0.0
        self._logged_at = 0.0

    def started(self, step: Step, stale: int) -> None:
        self._step_name = str(step)
        self._stale_count = stale
        self._computed_count = 0
        self._note = ""
        self._started_at = time.monotonic()
        self._logged_at = self._started_at
        if stale and sys.stderr.isatty():
            self._bar = _ProgressBar(self._step_name, total=stale)
            self._bar.start()

    def advanced(self) -> None:
        with self._lock:
            self._computed_count += 1
            self._refresh()

    def note(self, text: str) -> None:
        with self._lock:
            self._note = printable(text)
            self._refresh()

    def _refresh(self) -> None:
        if self._bar:
            self._bar.update(self._computed_count, self._note)
            return
        is_line_due = time.monotonic() - self._logged_at > LOG_INTERVAL_SECONDS
        if is_line_due and self._computed_count < self._stale_count:
            self._logged_at = time.monotonic()
            line = f"  {self._step_name}: {self._computed_count:,} of {self._stale_count:,}  {self._note}"
            print_message(line.rstrip())

    def finished(self, step: Step, outcome: StepOutcome) -> None:
        self.close()
        self.outcomes[str(step)] = outcome
        if outcome.computed:
            return_freed_memory()
            seconds = time.monotonic() - self._started_at
            print_message(f"  {step}: {self._stale_count:,} computed in {seconds:.1f} s")

    def failed(self, step: Step, error: Exception) -> None:
        self.close()
        only_lacks_inputs = isinstance(error, IncompleteStep) and not error.broken
        if only_lacks_inputs and self.errors:  # The earlier error is the cause, and the only one to report.
            print_message(f"  {step}: {self._computed_count:,} computed, and the rest waits for what failed")
            return
        self.errors.append(error)
        print_message(f"  {step}: failed")

    def close(self) -> None:
        """Remove the bar from the terminal, if there is one."""
        if self._bar:
            self._bar.stop()
            self._bar = None


class _ProgressBar:
    """One step's live bar, which disappears when it is stopped."""

    def __init__(self, title: str, total: int) -> None:
        from rich import progress
        from rich.console import Console

        self._progress = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
        )
        self._task_id = self._progress.add_task(title, total=total, note="")

    def start(self) -> None:
        self._progress.start()

    def update(self, completed: int, note: str) -> None:
        self._progress.update(self._task_id, completed=completed, note=note)

    def stop(self) -> None:
        self._progress.stop()
