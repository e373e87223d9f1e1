"""Shows a run as it goes: a live bar on a terminal, and plain lines in a log."""

import sys
import threading
import time
from typing import TYPE_CHECKING

from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.runner import IncompleteStep
from dj_assets.engine.step import Step

if TYPE_CHECKING:
    import rich.progress

LOG_EVERY = 10.0


class Display(Progress):
    """It also keeps each step's outcome or error, for the summary."""

    def __init__(self) -> None:
        self.outcomes: dict[str, StepOutcome] = {}
        self.errors: list[Exception] = []
        self._lock = threading.Lock()
        self._bar: rich.progress.Progress | None = None

    def started(self, step: Step, stale: int) -> None:
        self._step, self._stale, self._done, self._note = step, stale, 0, ""
        self._began = self._logged = time.monotonic()
        if stale and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = (
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.fields[note]}", markup=False),
            )
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            self._task = self._bar.add_task(str(step), total=stale, note="")
            self._bar.start()

    def advanced(self) -> None:
        with self._lock:
            self._done += 1
            self._refresh()

    def note(self, text: str) -> None:
        with self._lock:
            self._note = text
            self._refresh()

    def _refresh(self) -> None:
        if self._bar:
            self._bar.update(self._task, completed=self._done, note=self._note)
        elif time.monotonic() - self._logged > LOG_EVERY and self._done < self._stale:
            self._logged = time.monotonic()
            print(f"  {self._step}: {self._done:,} of {self._stale:,}  {self._note}".rstrip(), file=sys.stderr)

    def finished(self, step: Step, outcome: StepOutcome) -> None:
        self.close()
        self.outcomes[str(step)] = outcome
        if outcome.computed:
            print(f"  {step}: {self._stale:,} computed in {time.monotonic() - self._began:.1f} s", file=sys.stderr)

    def failed(self, step: Step, error: Exception) -> None:
        self.close()
        if self.errors and isinstance(error, IncompleteStep) and not error.broken:
            print(f"  {step}: {self._done:,} computed, and the rest waits for what failed", file=sys.stderr)
            return
        self.errors.append(error)
        print(f"  {step}: failed", file=sys.stderr)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
