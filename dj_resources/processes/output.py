"""Carries what code prints, logs and warns of from a worker process to the main one.

Only the main process knows where that belongs: under a progress bar, in a notebook's cell, or in Dagster's logs.
"""

import io
import logging
import sys
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

_shown_warnings: dict[Any, Any] = {}
"""Lets `warnings` show each warning only once, as it does for one that is raised in the main process."""


class _Printed(NamedTuple):
    stream: str
    text: str


class _Warned(NamedTuple):
    text: str
    category: type[Warning]
    file: str
    line: int


class _RecordingStream(io.TextIOWrapper):
    """Records text. Bytes that are written to its `buffer` still go to the real stream."""

    def __init__(self, name: str, events: list[Any]) -> None:
        super().__init__(open(getattr(sys, name).fileno(), "wb", 0, closefd=False), "utf-8")  # noqa: SIM115
        self._name = name
        self._events = events

    def write(self, text: str) -> int:
        self._events.append(_Printed(self._name, text))
        return len(text)


class _RecordingHandler(logging.Handler):
    def __init__(self, events: list[Any]) -> None:
        super().__init__()
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)  # Arguments and exceptions become text, because they may not be picklable.
        plain_values = {name: value for name, value in vars(record).items() if isinstance(value, str | int | float)}
        self._events.append(logging.makeLogRecord(plain_values | {"msg": message, "exc_text": None}))


def log_levels() -> dict[str, int]:
    """Return the level of each logger that has one, by its name."""
    loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
    return {logger.name: logger.level for logger in loggers if isinstance(logger, logging.Logger) and logger.level}


def start_recording(levels: dict[str, int]) -> list[Any]:
    """Divert all output of this process, from now on, to the list that is returned."""
    events: list[Any] = []
    sys.stdout = _RecordingStream("stdout", events)
    sys.stderr = _RecordingStream("stderr", events)

    handler = _RecordingHandler(events)

    class RecordingLogger(logging.Logger):
        def handle(self, record: logging.LogRecord) -> None:
            """Skip the logger's own handlers, because the main process has them too."""
            handler.handle(record)

    logging.setLoggerClass(RecordingLogger)
    logging.root.addHandler(handler)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)

    def record_warning(message: Warning | str, category: type[Warning], file: str, line: int, *_: Any) -> None:
        events.append(_Warned(str(message), category, file, line))

    warnings.showwarning = record_warning  # type: ignore[assignment]
    return events


def replay(events: Iterable[Any]) -> None:
    for event in events:
        if isinstance(event, _Printed):
            getattr(sys, event.stream).write(event.text)
        elif isinstance(event, _Warned):
            warnings.warn_explicit(*event, registry=_shown_warnings)
        elif logging.getLogger(event.name).isEnabledFor(event.levelno):
            logging.getLogger(event.name).handle(event)
