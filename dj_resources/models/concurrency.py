"""Limits the requests in flight to a server, and lowers that limit when they overfill the cache that they share."""

import threading

SUCCESSES_PER_INCREASE = 20


class ConcurrencyLimit:
    """A limit that halves when the server's cache is full, and creeps back up, to follow the size of the passages."""

    def __init__(self, highest: int) -> None:
        self._highest = highest
        self._limit = highest
        self._in_flight = 0
        self._successes = 0
        self._condition = threading.Condition()

    def acquire(self, timeout: float) -> int | None:
        """Wait for a turn, and return the limit under which it was given, or None if the time ran out."""
        with self._condition:
            if not self._condition.wait_for(lambda: self._in_flight < self._limit, timeout):
                return None
            self._in_flight += 1
            return self._limit

    def release(self) -> None:
        with self._condition:
            self._in_flight -= 1
            self._condition.notify(self._limit - self._in_flight)

    def record_success(self) -> None:
        with self._condition:
            self._successes += 1
            if self._successes >= SUCCESSES_PER_INCREASE:
                self._successes = 0
                self._limit = min(self._limit + 1, self._highest)

    def record_full_cache(self, limit_when_sent: int) -> None:
        """Halve the limit. Requests that were sent under one limit fail together, and halve it only once."""
        with self._condition:
            self._successes = 0
            self._limit = min(self._limit, max(limit_when_sent // 2, 1))
