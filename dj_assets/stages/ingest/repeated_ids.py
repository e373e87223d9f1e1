"""Finds an id that two rows of a source share, by sorting all the ids.

A row's `_key` is its id, percent-encoded. Ingest stores a table `origins`, with each row's key, file and line, for each
piece that the source is cut into.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl

from dj_assets.columnar.arrays import to_frame
from dj_assets.engine.origins import lines_before
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.io.source_file import SourceFile
from dj_assets.store.records import Result


class RepeatedId(NamedTuple):
    """An id, and the first two places that have it, each as `file:line`."""

    id: str
    first_line: str
    second_line: str


def find_repeated_id(
    task: TaskContext, ingested: dict[Piece, Result], files: Sequence[SourceFile]
) -> RepeatedId | None:
    # The sort never puts equal keys in different chunks, so comparing within each chunk is enough.
    for chunk in task.sort(_keys_with_lines(task, ingested), ["_key"]):
        keys = chunk["_key"]
        repeated_keys = keys.filter(keys == keys.shift())
        if repeated_keys.is_empty():
            continue
        rows = chunk.filter(pl.col("_key") == repeated_keys[0]).select("_file", "_line").rows()
        file_ranks = {file.id: rank for rank, file in enumerate(files)}
        positions = sorted((file_ranks[file_id], line) for file_id, line in rows)
        first, second = [f"{files[rank].label}:{line}" for rank, line in positions[:2]]
        return RepeatedId(unquote(repeated_keys[0]), first, second)
    return None


def _keys_with_lines(task: TaskContext, ingested: dict[Piece, Result]) -> Iterator[pl.DataFrame]:
    earlier_lines = lines_before(ingested)
    for piece, result in ingested.items():
        for batch in task.read(result.table("origins")):
            yield to_frame(batch).with_columns(pl.col("_line") + earlier_lines[piece])
