"""Follows a run: it shows the progress of each step, and keeps each step's outcome or error.

Progress is counted in results: one for each piece of the source, or one in all for a step on the whole dataset.
"""

import threading
import time

from dj_assets.api.displays import Display
from dj_assets.api.glibc import return_freed_memory
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.runner import IncompleteStep
from dj_assets.engine.step import Step
from dj_resources.control_codes import printable


class RunProgress(Progress):
    def __init__(self, display: Display) -> None:
        self.outcomes: dict[str, StepOutcome] = {}
        """The outcome of each finished step by its name, such as `web/filter`."""
        self.errors: list[Exception] = []
        self.display = display
        self._lock = threading.Lock()

        # The step that is running.
        self._stale_count = 0
        self._computed_count = 0
        self._note = ""
        self._started_at = 0.0

    def started(self, step: Step, stale: int) -> None:
        self._stale_count = stale
        self._computed_count = 0
        self._note = ""
        self._started_at = time.monotonic()
        if stale:
            self.display.start_bar(str(step), total=stale)

    def advanced(self) -> None:
        with self._lock:
            self._computed_count += 1
            self.display.update_bar(self._computed_count, self._note)

    def note(self, text: str) -> None:
        with self._lock:
            self._note = printable(text)
            self.display.update_bar(self._computed_count, self._note)

    def finished(self, step: Step, outcome: StepOutcome) -> None:
        self.display.close()
        self.outcomes[str(step)] = outcome
        if outcome.computed:
            return_freed_memory()
            seconds = time.monotonic() - self._started_at
            self.display.say(f"  {step}: {self._stale_count:,} computed in {seconds:.1f} s")

    def failed(self, step: Step, error: Exception) -> None:
        self.display.close()
        only_lacks_inputs = isinstance(error, IncompleteStep) and not error.broken
        if only_lacks_inputs and self.errors:  # The earlier error is the cause, and the only one to report.
            self.display.say(f"  {step}: {self._computed_count:,} computed, and the rest waits for what failed")
            return
        self.errors.append(error)
        self.display.say(f"  {step}: failed")
