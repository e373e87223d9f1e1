"""Writes the summaries of the methods that cannot compare every row: `image` and `semantic`.

Beside the signatures, such a summary has the table `unreadable`, with the `position` and the `_reason` of each row
that has an image that cannot be read. The last step of dedup sets those rows aside.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.facts import UNREADABLE, PartialSignatureFacts
from dj_assets.stages.dedup.signatures import count_rows_by_file


class Summary(NamedTuple):
    """What a method makes of a batch of rows."""

    signatures: pa.RecordBatch
    problems: Mapping[int, str]
    """Why rows cannot be read, by their positions in the batch."""
    with_several_images: int = 0
    unknown_to_model: int = 0

    @classmethod
    def of(
        cls,
        batch: pa.RecordBatch,
        columns: Mapping[str, pa.Array],
        has_value: NumpyArray,
        problems: Mapping[int, str],
    ) -> Self:
        signatures = arrays.with_columns(
            batch.select(["_key", "_file"]), has_value=arrays.to_array(pl.Series(has_value)), **columns
        )
        return cls(signatures, problems)


def write_summaries(task: TaskContext, summaries: Iterable[Summary]) -> None:
    rows_by_file = Counter[int]()
    facts = PartialSignatureFacts(files=[], compared=0, with_several_images=0, unknown_to_model=0)
    for summary in summaries:
        if summary.problems:
            positions = [rows_by_file.total() + row for row in summary.problems]
            unreadable = pl.DataFrame({"position": positions, "_reason": list(summary.problems.values())})
            task.write(arrays.to_batch(unreadable), UNREADABLE)
        task.write(summary.signatures)
        count_rows_by_file(summary.signatures, rows_by_file)
        facts["compared"] += summary.signatures["has_value"].true_count
        facts["unknown_to_model"] += summary.unknown_to_model
        facts["with_several_images"] += summary.with_several_images
    facts["files"] = list(rows_by_file.items())
    task.result.facts = facts
