"""Logs a fault that a run recovers from, which would otherwise be repeated for every request that meets it."""

import logging
import threading

logger = logging.getLogger(__name__)


class WarnOnce:
    """Logs each distinct message the first time that it is given. Threads may share it."""

    def __init__(self) -> None:
        self._messages: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, message: str) -> None:
        with self._lock:
            if message in self._messages:
                return
            self._messages.add(message)
        logger.warning(message)
