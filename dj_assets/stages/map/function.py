"""Runs a user's function on the rows of one piece, a row or a frame at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.long_texts import with_room_for_texts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.functions.calling import Caller
from dj_assets.functions.config import UserFunction
from dj_assets.functions.inputs import Row, as_dictionaries, in_fixed_batches, schema_of
from dj_assets.functions.json_values import UnusableResult
from dj_assets.stages.map.children import ChildWriter
from dj_assets.stages.map.row_encoding import DOCUMENT_COLUMNS, PAIR_COLUMNS, encode_document, encode_pair

NOTHING_RETURNED = "the function returned nothing"


class _Returned(NamedTuple):
    parent: int
    """The index in its batch of the row that it was made from."""
    number: int | None
    """Its number among that row's children, or None if it takes that row's place and key."""
    row: Any


def write_mapped_rows(task: TaskContext, step: PieceStep, piece: Piece, function: UserFunction) -> None:
    def read_batches() -> Iterator[pa.RecordBatch]:
        return with_room_for_texts(task, step.text_batches(task, piece), piece, "map")

    writer = ChildWriter(task)
    if not task.context.results.require(step.upstream, piece).rows:
        return
    caller = Caller(task, step, piece, function, ())
    if function.takes_batches:
        schema = schema_of(read_batches())
        for batch in in_fixed_batches(read_batches(), function.rows_per_call):
            _write(task, writer, caller, batch, _map_frame(caller, batch, caller.frame_of(batch, schema)))
    else:
        for batch in read_batches():
            _write(task, writer, caller, batch, _map_rows(caller, batch))


def _write(
    task: TaskContext, writer: ChildWriter, caller: Caller, batch: pa.RecordBatch, returned: Iterable[_Returned]
) -> None:
    """Encode each row as it comes, since the function may change it later. Set aside each parent that gives none."""
    has_pairs = "_passage" in batch.schema.names
    columns = PAIR_COLUMNS if has_pairs else DOCUMENT_COLUMNS
    schema = {"parent": pl.Int64, "number": pl.Int64} | dict.fromkeys(columns, pl.String)
    texts = pl.Series(batch["text"])
    chats = [] if has_pairs else batch["_chat"].to_pylist()
    has_result = np.zeros(len(batch), bool)
    encoded: list[tuple[Any, ...]] = []
    encoded_size = 0
    for parent, number, row in returned:
        with caller.checking(batch, parent):
            if has_pairs:
                values = encode_pair(row, texts[parent])
            else:
                values = encode_document(row, texts[parent] if chats[parent] else "", chats[parent])
        has_result[parent] = True
        encoded.append((parent, number, *values))
        encoded_size += sum(map(len, values))
        if encoded_size > task.compute.batch_bytes:
            writer.write(batch, pl.DataFrame(encoded, schema, orient="row"))
            encoded = []
            encoded_size = 0
    writer.write(batch, pl.DataFrame(encoded, schema, orient="row"))

    if not has_result.all():
        task.set_aside(arrays.filter_rows(batch, ~has_result), NOTHING_RETURNED)


def _map_rows(caller: Caller, batch: pa.RecordBatch) -> Iterator[_Returned]:
    for index, row in enumerate(as_dictionaries(batch)):
        result = caller.call_on_row(row, batch, index)
        if isinstance(result, list | tuple):
            yield from (_Returned(index, number, child) for number, child in enumerate(result))
        elif result is not None:
            yield _Returned(index, None, result)


def _map_frame(caller: Caller, batch: pa.RecordBatch, frame: pl.DataFrame) -> Iterator[_Returned]:
    """Yield the rows of the function's frame in the order of their parents, which its column `_key` names.

    Only the cells that it changed are taken from that frame. The other fields stay as the row had them, and so do not
    take on the type of their column, or become null where the row lacked them.
    """
    result = caller.call_on_batch(frame, batch)
    with caller.checking(batch):
        result, parents = _match_parents(result, frame)
    originals = list(as_dictionaries(batch))
    dropped = set(frame.columns) - set(result.columns)
    changes = {column.name: _changed_cells(column, frame, parents) for column in result.drop("_key")}
    number_if_several = pl.when(pl.len() > 1).then(pl.int_range(pl.len())).over("parent")
    numbers = parents.to_frame("parent").select(number_if_several)
    for position, (parent, number) in enumerate(zip(parents, numbers.to_series(), strict=True)):
        row: Row = {name: value for name, value in originals[parent].items() if name not in dropped}
        row |= {name: cells[position] for name, cells in changes.items() if position in cells}
        yield _Returned(parent, number, row)


def _match_parents(result: Any, frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Return the result in the order of its rows' parents, and the index of each parent."""
    if not isinstance(result, pl.DataFrame):
        advice = "Call .collect() on it." if isinstance(result, pl.LazyFrame) else "Return a Polars DataFrame."
        raise UnusableResult(f"a value of type {type(result).__name__}. {advice}")
    if result.schema.get("_key") != pl.String:
        raise UnusableResult('a frame without the column "_key", which says what each row was made from. Keep it.')
    parents = result["_key"].replace_strict(frame["_key"], range(frame.height), default=None, return_dtype=pl.Int64)
    if parents.has_nulls():
        unknown = result["_key"].filter(parents.is_null())[0]
        raise UnusableResult(f"the _key {unknown!r:.80}, which it was not given. Leave that column as it is.")
    order = parents.to_frame().with_row_index().sort("_key", maintain_order=True)
    return result[order["index"]], order["_key"]


def _changed_cells(column: pl.Series, frame: pl.DataFrame, parents: pl.Series) -> dict[int, Any]:
    """Return the values of a returned column that differ from what the function was given, by their positions."""
    if frame.schema.get(column.name) != column.dtype:
        return dict(enumerate(column.to_list()))
    positions = column.ne_missing(frame[column.name].gather(parents)).arg_true()
    return dict(zip(positions, column.gather(positions).to_list(), strict=True))
