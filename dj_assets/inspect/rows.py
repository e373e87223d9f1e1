"""A stage's rows as people see them: in the order of the files, each with its file, line and split."""

from collections.abc import Iterator

import polars as pl

from dj_assets.columnar.arrays import to_frame
from dj_assets.engine.file_order import in_file_order
from dj_assets.engine.line_numbers import lines_by_key
from dj_assets.engine.origins import lines_before, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.rows.serialize import as_json
from dj_assets.store.tables import read_table


def json_rows(plan: Plan, step: PieceStep, table: str) -> Iterator[str]:
    """`table` is `rows` or `rejects`."""
    before = lines_before(plan.require_all(origin_of(step)))
    frames = in_file_order(plan.sources, step.name, lambda piece: _piece_rows(plan, step, piece, table, before[piece]))
    return (line for frame in frames for line in frame["json"])


def _piece_rows(plan: Plan, step: PieceStep, piece: Piece, table: str, before: int) -> Iterator[pl.DataFrame]:
    stored = plan.require_result(step, piece).table(table)
    if not stored.rows:
        return
    lines = lines_by_key(plan.store.output, plan.require_result(origin_of(step), piece))
    labels = {span.file.id: span.file.label.encode(errors="replace").decode() for span in piece.spans}
    splitter = splitter_for(plan.recipe, piece)
    # What a step that makes new rows rejects never became such a row.
    has_pairs = step.output_schema(piece).has_pairs and not (table == "rejects" and step.makes_new_rows)
    for batch in read_table(plan.store.output, stored):
        frame = to_frame(batch)
        if "_line" not in frame.columns:
            document = "_document" if "_document" in frame.columns else "_key"
            frame = frame.join(lines, how="left", left_on=document, right_on="_key", maintain_order="left")
        if table == "rejects":
            frame = frame.with_columns(_stage=pl.lit(step.stage))
        else:
            frame = frame.with_columns(_split=pl.Series(splitter.names).gather(splitter.assign(batch)))
        frame = frame.with_columns(pl.col("_line") + before, pl.col("_file").replace_strict(labels))
        yield to_frame(batch.select(["_file"])).with_columns(json=as_json(frame, hidden=["_draw"], has_pairs=has_pairs))
