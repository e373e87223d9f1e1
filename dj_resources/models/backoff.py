"""How long to wait before retrying a model server that has failed a request."""

import random
import threading
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

FIRST_DELAY_SECONDS = 0.25
MAX_DELAY_SECONDS = 30.0


class Backoff:
    """A pause that all requests to one server share, so that an overloaded server gets time to recover."""

    def __init__(self) -> None:
        self.last_success: float | None = None
        """The `time.monotonic()` of the server's last reply, or None if it has never replied."""
        self._paused_until = 0.0
        self._pauses_in_a_row = 0
        self._lock = threading.Lock()

    def seconds_remaining(self) -> float:
        """Return how much longer the pause lasts. The result is zero or negative when there is no pause."""
        return self._paused_until - time.monotonic()

    def record_success(self) -> None:
        self.last_success = time.monotonic()
        self._pauses_in_a_row = 0

    def record_failure(self, retry_after: float | None) -> None:
        """Start a pause: of `retry_after` seconds if the server asked for that, and otherwise twice the last one.

        A request that fails during a pause was sent before it began, so it extends the pause only if the server asks.
        """
        with self._lock:
            if retry_after is not None:
                self._paused_until = max(self._paused_until, time.monotonic() + retry_after)
            elif self.seconds_remaining() <= 0:
                self._paused_until = time.monotonic() + exponential_delay(self._pauses_in_a_row)
                self._pauses_in_a_row += 1


def exponential_delay(earlier_failures: int) -> float:
    """Return a delay in seconds that doubles with each failure, with jitter so that clients do not retry in step."""
    doublings = min(earlier_failures, 16)  # An unbounded power would overflow a float during a long outage.
    delay = min(FIRST_DELAY_SECONDS * (1 << doublings), MAX_DELAY_SECONDS)
    return delay * random.uniform(0.75, 1)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response asks us to wait, or None if its header is missing or unreadable."""
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        seconds_or_date = headers["retry-after"]
        if seconds_or_date[:1].isdigit():
            return float(seconds_or_date)
        return parsedate_to_datetime(seconds_or_date).timestamp() - time.time()
    except (KeyError, ValueError):
        return None
