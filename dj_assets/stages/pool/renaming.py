"""Gives a member's rows the keys and file ids that they have in the pool.

A *pool* is a dataset that puts together the rows of other datasets, its *members*. It has one piece (a part that the
source is cut into) for each piece of each member. A row's key, the name that identifies it, gains its member's name.
"""

from collections.abc import Iterable

import polars as pl
import pyarrow as pa

from dj_assets.columnar.arrays import to_batch, to_frame
from dj_assets.engine.line_numbers import lines_by_key
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Result


def write_pooled_rows(
    task: TaskContext, piece: Piece, batches: Iterable[pa.RecordBatch], member_origin: Result
) -> None:
    """Write the tables `rows` and `origins` for one piece of a pool.

    `origins` has the source line of each row. Those lines come from `member_origin`, which is what the member's first
    step stored for the piece.
    """
    assert piece.member is not None
    prefix = f"{piece.member.dataset}-"
    lines = lines_by_key(task.output, member_origin).rename({"_key": "_document"})
    pooled_file_id = pl.col("_file").replace_strict(_file_ids(piece.member.piece), _file_ids(piece))
    for batch in batches:
        rows = to_frame(batch)
        # A generated row names the document that it was made from in `_document`. Any other row is a document itself.
        key_columns = [name for name in ("_key", "_document") if name in rows.columns]
        documents = rows.select(_document=key_columns[-1])
        origins = documents.join(lines, "_document", "left", maintain_order="left")
        task.write(to_batch(origins.with_columns(_document=prefix + pl.col("_document"))), "origins")
        prefixed_keys = {name: prefix + pl.col(name) for name in key_columns}
        task.write(to_batch(rows.with_columns(pooled_file_id, **prefixed_keys)))


def _file_ids(piece: Piece) -> pl.Series:
    return pl.Series([span.file.id for span in piece.spans], dtype=pl.UInt64)
