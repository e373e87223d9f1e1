"""Renames, drops and fills in fields. Only the columns that change are stored again, as an overlay."""

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.long_texts import with_room_for_texts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.row_locations import locate_in_batch
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.fields.editing import fields_overlay, member_json, remove_field, to_json, update_field
from dj_assets.fields.templates import fill_template
from dj_assets.rows.chats import first_with_chat_field
from dj_assets.rows.joined_texts import as_one_text
from dj_assets.rows.serialize import PAIR_TEXT
from dj_assets.stages.map.config import FieldEdit, FillTemplates, Nest, Rename
from dj_assets.store.tables import OverlayWriter


def write_edited_rows(task: TaskContext, step: PieceStep, piece: Piece, config: FieldEdit) -> None:
    def edit(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        if problem := _find_protected_part(config, batch):
            index, message = problem
            raise step.error(f"{locate_in_batch(task.context, step, piece, batch, index)} {message}", *step.place)
        changes = _fill_templates(config, batch) if isinstance(config, FillTemplates) else _move_fields(config, batch)
        return batch, arrays.to_batch(changes)

    overlay = task.enter_context(OverlayWriter(task.output))
    batches = with_room_for_texts(task, step.text_batches(task, piece), piece, "map")
    for batch, changes in task.map(edit, batches):
        overlay.add(batch, changes)
    task.result.tables["rows"] = overlay.finish_over(task.context.results.require(step.upstream, piece).table())


def _find_protected_part(config: FieldEdit, batch: pa.RecordBatch) -> tuple[int, str] | None:
    """Return a row, and what is wrong, if the edit would leave a chat or a pair in disagreement with its text."""
    names = [*config.removes, *config.writes]
    if arrays.has_content(batch, "_chat"):
        for name in names:
            index = first_with_chat_field(pl.Series(batch["_chat"]), "messages" if name == "text" else name)
            if index is not None:
                return index, f'is a conversation, whose "{name}" comes from its messages. Edit those in a function.'
    if "_passage" in batch.schema.names:  # `check` can tell this only if all of a pool's rows are pairs.
        for name in names:
            if name == "text" or (name in ("query", "response") and not isinstance(config, FillTemplates)):
                return 0, f'is a QA pair, whose "{name}" cannot be changed in this way. Edit it before it is pooled.'
    return None


def _move_fields(config: FieldEdit, batch: pa.RecordBatch) -> pl.DataFrame:
    """Return the new `_fields`. All old values are read first, so that two fields can swap their names."""
    objects = pl.Series("_fields", batch["_fields"])
    renamed = config.fields.items() if isinstance(config, Rename) else ()
    values = {new: member_json(objects, old) for old, new in renamed}
    if isinstance(config, Nest):
        values[config.into] = _nested_objects(config, objects)
    for name in config.removes:
        objects = remove_field(objects, name)
    for name, json_texts in values.items():
        objects = update_field(objects, name, json_texts)
    return objects.to_frame("_fields")


def _nested_objects(config: Nest, objects: pl.Series) -> pl.Series:
    """Return the new value of the field `into`. One that is not an object is replaced."""
    nested = member_json(objects, config.into).fill_null("{}")
    nested = nested.set(~nested.str.starts_with("{"), "{}")
    for name, field in config.fields.items():
        nested = update_field(nested, name, member_json(objects, field))
    return nested


def _fill_templates(config: FillTemplates, batch: pa.RecordBatch) -> pl.DataFrame:
    """Return the columns that change. Every template reads the row as it was before the step."""
    filled = {name: fill_template(template, batch) for name, template in config.fields.items()}
    columns = {name: texts for name, texts in filled.items() if name in batch.schema.names}
    if fields := {name: to_json(texts) for name, texts in filled.items() if name not in columns}:
        columns["_fields"] = fields_overlay(pl.Series(batch["_fields"]), fields)
    if columns.keys() & {"query", "response"}:
        pairs = pl.DataFrame({name: columns.get(name, pl.Series(batch[name])) for name in ("query", "response")})
        columns["text"] = pairs.select(PAIR_TEXT).to_series()
    if "text" in columns and "_texts" in batch.schema.names:
        columns["_texts"] = as_one_text(pl.Series(batch["_texts"]), pl.Series(batch["text"]), columns["text"])
    return pl.DataFrame(columns)
