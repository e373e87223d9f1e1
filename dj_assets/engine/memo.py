"""A thread-safe cache of values that are costly to make."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Makes each value once. Threads wait for one another only when they ask for the same key."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.RLock] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value of this key, calling `make` if there is none yet. A failure is not cached."""
        if key not in self._values:
            with self._locks.setdefault(key, threading.RLock()):
                if key not in self._values:
                    self._values[key] = make()
        value: T = self._values[key]
        return value

    def set(self, key: Hashable, value: object) -> None:
        self._values[key] = value

    def clear(self) -> None:
        """Forget every value. No other thread may be using the memo."""
        self._values.clear()
