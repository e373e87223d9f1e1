"""Scores the rows of one piece, a part that the source is cut into, and adds the scores to them as an overlay.

Values that an earlier run stored are read back. A user's function has a pass over the rows to itself, in the batches
that it asks for. The filters share the one pass that also writes the overlay.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.image_cache import ImageCache
from dj_assets.engine.long_texts import with_room_for_texts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.row_locations import locate_in_batch
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.fields.editing import fields_overlay, to_json
from dj_assets.fields.reading import read_field
from dj_assets.filters.lists import leave_room_for_lists
from dj_assets.filters.media import MediaRule
from dj_assets.filters.on_field import aimed_field
from dj_assets.filters.on_role import joins_turns
from dj_assets.functions.calling import Caller
from dj_assets.functions.config import UserFunction
from dj_assets.functions.inputs import in_fixed_batches, schema_of, visible_rows
from dj_assets.media.documents import MediaDocuments
from dj_assets.rows.chats import first_dialogue, first_with_chat_field
from dj_assets.rows.schema import ALL_CHAT_FIELDS, CHAT_FIELDS
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.measuring import compute_signals
from dj_assets.rules.media_views import BatchMedia
from dj_assets.rules.role_counts import RoleUse
from dj_assets.rules.turn_signals import TurnDocuments
from dj_assets.rules.views import RowViews
from dj_assets.stages.annotate.config import without_files_key
from dj_assets.stages.annotate.file_values import values_of_files
from dj_assets.stages.annotate.function_values import APPLY_BY_INPUT
from dj_assets.stages.annotate.turn_values import TurnValueGatherer, turn_batches, values_of_rows
from dj_assets.store.records import Result, Table, load_result, save_result
from dj_assets.store.tables import OverlayWriter, RowCursor, TableWriter
from dj_assets.text.documents import Documents

Values = dict[str, pl.Series]
"""The JSON of each row's value, by the name of the field."""


class PieceScoring:
    def __init__(
        self,
        task: TaskContext,
        step: PieceStep,
        piece: Piece,
        addresses: Mapping[str, tuple[str, str]],
        role_uses: Sequence[RoleUse],
    ) -> None:
        """`addresses` says where each field's values are stored. It has the fields in the order of the recipe."""
        self._task = task
        self._step = step
        self._piece = piece
        self._addresses = addresses
        self._role_uses = role_uses
        self._image_cache = ImageCache(task, step, piece)
        self._tables: dict[str, Table] = {}
        for field, address in addresses.items():
            if stored := load_result(task.output, *address):
                self._tables[field] = stored.table()

    def write(self, filters: Mapping[str, BoundRule], functions: Mapping[str, UserFunction]) -> None:
        task = self._task
        input_rows = task.context.results.require(self._step.upstream, self._piece).table()
        if not input_rows.rows:
            return
        for field, function in functions.items():
            if field not in self._tables:
                self._run_function(field, function)

        unmeasured = {field: rule for field, rule in filters.items() if field not in self._tables}
        writers = {field: task.enter_context(TableWriter(task.output)) for field in unmeasured}
        overlay = task.enter_context(OverlayWriter(task.output))
        work = self._with_stored_values(list(unmeasured.values()))
        total_counts = Counter[str]()
        for batch, values, additions, counts in task.map(partial(self._score_batch, filters), work):
            total_counts += counts
            for field, writer in writers.items():
                writer.write(_values_batch(values[field]))
            overlay.add(batch, additions)
        for field, writer in writers.items():
            self._store(field, writer.finish())
        self._image_cache.save()

        task.result.facts = dict(sorted(total_counts.items()))
        task.result.tables["rows"] = overlay.finish_over(input_rows)
        task.result.tables |= {f"values/{field}": self._tables[field] for field in self._addresses}

    def _batches(self) -> Iterator[pa.RecordBatch]:
        task = self._task
        step = self._step
        for batch in with_room_for_texts(task, step.text_batches(task, self._piece), self._piece, "annotate"):
            for name in sorted(ALL_CHAT_FIELDS.intersection(self._addresses)):
                index = first_dialogue(batch)
                if index is not None and name not in CHAT_FIELDS:
                    index = (
                        first_with_chat_field(pl.Series(batch["_chat"]), name)
                        if "_chat" in batch.schema.names
                        else None
                    )
                if index is not None:
                    location = locate_in_batch(task.context, step, self._piece, batch, index)
                    message = f"{location} is a conversation or a QA pair, which has this field. Choose another name."
                    raise step.error(message, *step.place, name)
            yield batch

    def _store(self, field: str, table: Table) -> None:
        save_result(self._task.output, *self._addresses[field], Result(table.rows, tables={"rows": table}))
        self._tables[field] = table

    # Filters.

    def _with_stored_values(self, unmeasured: Sequence[BoundRule]) -> Iterator[tuple[pa.RecordBatch, Values]]:
        cursors = {field: RowCursor(self._task.read(table)) for field, table in self._tables.items()}
        rules = [bound_filter.rule for bound_filter in unmeasured]
        for batch in leave_room_for_lists(self._batches(), rules, self._task.compute):
            yield batch, {field: pl.Series(cursor.take(len(batch))["value"]) for field, cursor in cursors.items()}

    def _score_batch(
        self, filters: Mapping[str, BoundRule], batch_with_values: tuple[pa.RecordBatch, Values]
    ) -> tuple[pa.RecordBatch, Values, pa.RecordBatch, Counter[str]]:
        """Return the batch, the values of all fields, the batch's part of the overlay, and its counts."""
        batch, values = batch_with_values
        unmeasured = {field: bound_filter for field, bound_filter in filters.items() if field not in values}
        media = BatchMedia(batch, self._task.compute, [each.rule for each in unmeasured.values()], self._image_cache)
        counts = Counter[str]()
        for field, bound_filter in filters.items():
            if isinstance(bound_filter.rule, MediaRule):
                counts[without_files_key(field)] = media.count_rows_without_files(bound_filter.rule)
        if unmeasured or self._role_uses:
            without_media = batch.select([name for name in batch.schema.names if name != "_media"])
            views = RowViews(arrays.to_frame(without_media), media=media)
            values |= {field: _signals_as_json(bound_filter, views) for field, bound_filter in unmeasured.items()}
            counts += views.count_roles(self._role_uses, self._task.compute)
        in_order = {field: values[field] for field in self._addresses}
        additions = arrays.to_batch(fields_overlay(pl.Series(batch["_fields"]), in_order).to_frame())
        return batch, values, additions, counts

    # Functions.

    def _run_function(self, field: str, function: UserFunction) -> None:
        caller = Caller(self._task, self._step, self._piece, function, (field,), APPLY_BY_INPUT[function.takes])
        writer = self._task.enter_context(TableWriter(self._task.output))

        gatherer = TurnValueGatherer(joined=function.joins_turns)

        def write(batch: pa.RecordBatch, parts: Iterator[pl.DataFrame]) -> None:
            values = pl.concat(parts).to_series()
            writer.write(_values_batch(gatherer.add(batch, values) if function.aimed_roles else values))

        batches = self._batches()
        if function.aimed_roles:
            batches = turn_batches(batches, function.aimed_roles, function.joins_turns, self._task.compute)
        arguments_of = partial(_arguments_of, function)
        if function.takes_batches:
            settings = [schema_of(self._batches()), function.column_types] if function.takes == "frame" else []
            batches = in_fixed_batches(batches, function.rows_per_call)
            caller.call_on_batches(batches, arguments_of, write, *settings)
        else:
            caller.call_on_rows(batches, arguments_of, write)
        self._store(field, writer.finish())


def _values_batch(values: pl.Series) -> pa.RecordBatch:
    return arrays.to_batch(values.to_frame("value"))


def _signals_as_json(bound_filter: BoundRule, views: RowViews) -> pl.Series:
    """Return a filter's one signal as a plain value, or its several as an object. A missing field gives null."""
    docs = views.documents_for(bound_filter)
    if isinstance(docs, MediaDocuments):
        return values_of_files(bound_filter, docs)
    if isinstance(docs, TurnDocuments):
        values = _measure_as_json(bound_filter, docs.flat) if docs.frame.height else pl.Series(dtype=pl.String)
        return values_of_rows(values, docs.texts, len(docs.text_counts), joined=joins_turns(bound_filter.rule))
    values = _measure_as_json(bound_filter, docs)
    field = aimed_field(bound_filter.rule)
    return values.set(views.values(field).is_null(), "null") if field else values


def _measure_as_json(bound_filter: BoundRule, docs: Documents) -> pl.Series:
    signals = compute_signals(bound_filter, docs)
    return to_json(signals.to_series() if signals.width == 1 else signals.to_struct())


def _arguments_of(function: UserFunction, batch: pa.RecordBatch) -> pl.DataFrame:
    """Return what `function_values` makes a function's arguments from."""
    if function.takes in ("row", "frame"):
        return visible_rows(batch)
    texts = read_field(batch, function.aimed_field or "text")
    if function.takes == "text":
        return texts.to_frame("text")
    return pl.DataFrame([texts, pl.Series(f"key of {texts.name}", batch["_key"])])  # The function sees the first name.
