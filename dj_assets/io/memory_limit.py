"""The limits that `compute.memory` sets on what has to be held whole, such as a line or an image.

Each kind of item has a number of *copies*: how many times its size it takes in memory on its way to a shard.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dj_resources.compute import DEFAULT_MEMORY, PEAK_PER_MEMORY
from dj_resources.errors import UserError

MAX_RECORD_BYTES = 256 << 20
"""The largest record that is read, however high `compute.memory` is."""

RECORD_COPIES = 6
TEXT_COPIES = 20
"""For a text that is filtered, tokenized, shuffled or exported."""
MEDIA_COPIES = 3
DECODED_IMAGE_COPIES = 4
ARROW_BATCH_COPIES = 3
PARQUET_PAGE_COPIES = 2
PARSED_JSON_COPIES = 12
JSON_VALUE_BYTES = 16
"""What each value adds to the size of JSON that is parsed whole, for the Python object that it becomes."""
WORKBOOK_COPIES = 6

MIN_ALLOWANCE = 384_000_000
"""One item may take this many bytes however low `compute.memory` is."""
MB = 1_000_000


class MemoryLimitError(UserError):
    """An item is too large for `compute.memory`. It is never set aside: no result may depend on that setting."""


@dataclass(frozen=True)
class MemoryLimit:
    """Refuses an item that does not fit in a `compute.memory` that is lower than the default.

    From the default up, only the formats' fixed limits apply, so that a file is not refused where nobody asked for a
    small process.
    """

    memory: int = DEFAULT_MEMORY
    reserve: Callable[[int], None] = lambda size: None
    """Waits until the run's other tasks leave room for this many bytes."""

    @property
    def applies(self) -> bool:
        return self.memory < DEFAULT_MEMORY

    def claim(self, size: int, copies: int, what: str, other_cure: str = "") -> None:
        """Make room for an item of at least `size` bytes, or raise `UserError`. `what` names it and its file."""
        if self.applies:
            self.check(size, copies, what, other_cure)
        self.reserve(size * copies)

    def check(self, size: int, copies: int, what: str, other_cure: str = "") -> None:
        """Raise `UserError` if an item does not fit, however high `compute.memory` is."""
        max_size = max(int(self.memory * PEAK_PER_MEMORY), MIN_ALLOWANCE) // copies
        if size > max_size:
            alternative = f", or {other_cure}" if other_cure else ""
            raise MemoryLimitError(
                f"{what} is over {max_size // MB:,} MB, the most that compute.memory has room for."
                f" Raise compute.memory to {copies} times its size{alternative}."
            )
