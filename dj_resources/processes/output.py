"""Carries what code prints, logs and warns of from a worker process to the main one.

Only the main process knows where that belongs: under a progress bar, in a notebook's cell, or in Dagster's logs.
"""

import io
import logging
import sys
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

PLAIN_TYPES = (str, int, float, bool, type(None))

_shown_warnings: dict[Any, Any] = {}
"""Lets `warnings` show each warning only once, as it does for one that is raised in the main process."""


class _Printed(NamedTuple):
    stream: str
    text: str


class _Warned(NamedTuple):
    text: str
    category_names: list[str]
    """Those of its class and of all the bases. A user's class cannot be pickled by name in a worker."""
    file: str
    line: int


class _RecordingStream(io.TextIOWrapper):
    """Records text. Bytes that are written to its `buffer` still go to the real stream."""

    def __init__(self, name: str, events: list[Any]) -> None:
        super().__init__(open(getattr(sys, name).fileno(), "wb", 0, closefd=False), "utf-8")  # noqa: SIM115
        self._name = name
        self._events = events

    def write(self, text: str) -> int:
        self._events.append(_Printed(self._name, str(text)))
        return len(text)


class _RecordingHandler(logging.Handler):
    def __init__(self, events: list[Any]) -> None:
        super().__init__()
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)  # Arguments and exceptions become text, because they may not be picklable.
        values = vars(record) | {"msg": message} | dict.fromkeys(["args", "exc_info", "exc_text", "stack_info"])
        plain_values = {name: value if type(value) in PLAIN_TYPES else str(value) for name, value in values.items()}
        self._events.append(logging.makeLogRecord(plain_values))


def log_levels() -> dict[str, int]:
    """Return the level of each logger that has one, by its name."""
    loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
    return {logger.name: logger.level for logger in loggers if isinstance(logger, logging.Logger) and logger.level}


def warning_filters() -> list[Any]:
    """Return the filters for Python's own categories. One that makes a warning an error changes what code does."""
    return [entry for entry in warnings.filters if entry[2].__module__ == "builtins"]


def start_recording(levels: dict[str, int], filters: list[Any]) -> list[Any]:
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
        events.append(_Warned(str(message), list(map(_full_name, category.__mro__)), file, line))

    warnings.resetwarnings()
    warnings.filters = filters
    warnings.showwarning = record_warning  # type: ignore[assignment]
    return events


def replay(events: Iterable[Any]) -> None:
    for event in events:
        if isinstance(event, _Printed):
            getattr(sys, event.stream).write(event.text)
        elif isinstance(event, _Warned):
            category = _find_category(event.category_names)
            warnings.warn_explicit(event.text, category, event.file, event.line, registry=_shown_warnings)
        elif logging.getLogger(event.name).isEnabledFor(event.levelno):
            logging.getLogger(event.name).handle(event)


def _find_category(names: list[str], base: type[Warning] = Warning) -> type[Warning]:
    """Return the most specific of these classes that this process has. A notebook's latest definition comes last."""
    matches = [subclass for subclass in base.__subclasses__() if _full_name(subclass) in names]
    return _find_category(names, matches[-1]) if matches else base


def _full_name(category: type) -> str:
    return f"{category.__module__}.{category.__name__}"
