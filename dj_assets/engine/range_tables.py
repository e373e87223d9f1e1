"""Names the tables that `shuffle` writes. It is apart so that a fingerprint can be worked out without Polars."""

from collections.abc import Iterable

from dj_assets.store.records import Result


def range_table(number: int, name: str = "rows") -> str:
    return f"{name} {number}"


def range_digests(senders: Iterable[Result], number: int, name: str = "rows") -> list[str]:
    """Return the digest of one range's table in each of these results, for the fingerprint of what reads them."""
    return [result.table(range_table(number, name)).digest for result in senders]
