"""Joins and cuts batches so that they end at fixed row counts."""

from collections.abc import Iterable, Iterator

import pyarrow as pa


def in_multiples(batches: Iterable[tuple[str, pa.RecordBatch]], rows: int) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield batches whose lengths are multiples of the count `rows`, and at the end each label's leftover rows.

    Each batch comes with a label, such as its split. Only batches with the same label are joined.
    """
    waiting: dict[str, list[pa.RecordBatch]] = {}
    for label, batch in batches:
        parts = waiting.setdefault(label, [])
        parts.append(batch)
        count = sum(map(len, parts))
        if count < rows:
            continue
        joined = pa.concat_batches(parts) if len(parts) > 1 else batch
        end = count - count % rows
        waiting[label] = [joined.slice(end)] if end < count else []
        yield label, joined.slice(0, end)
    for label, parts in waiting.items():
        if parts:
            yield label, pa.concat_batches(parts)
