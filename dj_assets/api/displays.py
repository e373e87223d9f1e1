"""Where a run shows its progress: on standard error, in a notebook's cell, or nowhere."""

import html
import sys
import time
from importlib import import_module
from typing import Any

from dj_resources.control_codes import printable_lines

LOG_INTERVAL_SECONDS = 10.0
NOTEBOOK_INTERVAL_SECONDS = 0.2


class Display:
    """Shows nothing. A subclass shows lines of text, and below them at most one bar."""

    def say(self, text: str) -> None:
        """Add a line."""

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    def start_bar(self, title: str, total: int) -> None:
        """Show an empty bar."""

    def update_bar(self, completed: int, note: str) -> None:
        """Fill the bar. Worker threads call this, one at a time."""

    def close(self) -> None:
        """Remove the bar, if there is one."""


def choose_display() -> Display:
    ipython = sys.modules.get("IPython")
    is_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return NotebookDisplay() if is_notebook else standard_error_display()


def standard_error_display() -> Display:
    return TerminalDisplay() if sys.stderr.isatty() else LogDisplay()


class _StandardErrorDisplay(Display):
    def say(self, text: str) -> None:
        print(printable_lines(text), file=sys.stderr, flush=True)


class LogDisplay(_StandardErrorDisplay):
    """Prints a line now and then in place of a bar."""

    def start_bar(self, title: str, total: int) -> None:
        self._title = title
        self._total = total
        self._logged_at = time.monotonic()

    def update_bar(self, completed: int, note: str) -> None:
        is_line_due = time.monotonic() - self._logged_at > LOG_INTERVAL_SECONDS
        if is_line_due and completed < self._total:
            self._logged_at = time.monotonic()
            self.say(f"  {self._title}: {completed:,} of {self._total:,}  {note}".rstrip())


class TerminalDisplay(_StandardErrorDisplay):
    """Draws a live bar, which disappears when it is closed."""

    def __init__(self) -> None:
        self._bar: Any = None

    def start_bar(self, title: str, total: int) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
        )
        self._task_id = self._bar.add_task(title, total=total, note="")
        self._bar.start()

    def update_bar(self, completed: int, note: str) -> None:
        if self._bar:
            self._bar.update(self._task_id, completed=completed, note=note)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


class NotebookDisplay(Display):
    """Keeps one output of the cell up to date. It is plain HTML, so it needs no widgets."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._title = ""
        self._total = 0
        self._drawn_at = 0.0
        display = import_module("IPython.display").display
        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def say(self, text: str) -> None:
        self._lines.append(printable_lines(text))
        self._draw()

    def start_bar(self, title: str, total: int) -> None:
        self._title = title
        self._total = total
        self._draw()

    def update_bar(self, completed: int, note: str) -> None:
        if time.monotonic() - self._drawn_at > NOTEBOOK_INTERVAL_SECONDS:
            self._draw(completed, note)

    def close(self) -> None:
        if self._total:
            self._total = 0
            self._draw()

    def _draw(self, completed: int = 0, note: str = "") -> None:
        lines = list(self._lines)
        html_lines = [html.escape(line) for line in lines]
        if self._total:
            count = f"{completed:,} of {self._total:,}  {note}".rstrip()
            bar = f'<progress value="{completed}" max="{self._total}"></progress>'
            lines.append(f"  {self._title}: {count}")
            html_lines.append(f"  {html.escape(self._title)}: {bar} {html.escape(count)}")
        page = '<pre style="white-space: pre-wrap">' + "\n".join(html_lines) + "</pre>"
        self._output.update({"text/plain": "\n".join(lines), "text/html": page}, raw=True)
        self._drawn_at = time.monotonic()
