"""Finds a row in the store by its key, its id, or its file and line."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from dj_assets.columnar.arrays import to_frame
from dj_assets.engine.origins import OriginStep, lines_before
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.rows.keys import escape_key
from dj_assets.stages.qa.step import QaStep
from dj_assets.store.records import Table
from dj_assets.store.tables import read_table


class Located(NamedTuple):
    piece: Piece
    keys: list[str]
    """The document's, and then the one that each QA stage gave. An unreadable line has none."""
    file: int
    line: int
    unreadable: pl.DataFrame | None = None


def find(plan: Plan, table: Table, condition: pl.Expr) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each row that meets it, with its position."""
    start = 0
    for frame in map(to_frame, read_table(plan.store.output, table)):
        for row in frame.select(condition.arg_true()).to_series():
            yield start + row, frame[row]
        start += frame.height


def row_at(plan: Plan, table: Table, position: int) -> pl.DataFrame:
    for batch in read_table(plan.store.output, table):
        if position < len(batch):
            return to_frame(batch[position : position + 1])
        position -= len(batch)
    raise IndexError(position)


def locate(plan: Plan, steps: Sequence[PieceStep], wanted: str) -> Located | None:
    label, _, line = wanted.rpartition(":")
    names = {label.removeprefix("./"), os.path.abspath(label)}
    files = [
        f.id for f in plan.sources.files(steps[0].name) if names & {f.label, f.name, f.folder.locate(f.entry.path)}
    ]
    if files and line.isdecimal():
        return next(_by_line(plan, steps[0], files[0], int(line)), None)
    keys = dict.fromkeys([wanted, escape_key(pl.Series([wanted]))[0]])
    return next((found for key in keys for found in _by_key(plan, steps, key)), None)


def _by_line(plan: Plan, ingest: PieceStep, file: int, line: int) -> Iterator[Located]:
    for piece, before in lines_before(plan.require_all(ingest)).items():
        result = plan.require_result(ingest, piece)
        if any(span.file.id == file for span in piece.spans):
            is_line, is_file = pl.col("_line") == line - before, pl.col("_file") == pl.lit(file, pl.UInt64)
            positions = [position for position, _ in find(plan, result.table("origins"), is_line)]
            rows = (row_at(plan, result.table(), position).filter(is_file) for position in positions)
            yield from (Located(piece, [row["_key"][0]], file, line) for row in rows if row.height)
            for _, row in find(plan, result.table("rejects"), is_line & is_file):
                yield Located(piece, [], file, line, row)


def _by_key(plan: Plan, steps: Sequence[PieceStep], key: str) -> Iterator[Located]:
    ingest, pieces = steps[0], plan.sources.pieces(steps[0].name)
    likely = [piece for piece in pieces if any(f"{span.file.id:016x}-" in key for span in piece.spans)]
    keys = [key]
    for step in (step for step in steps if isinstance(step, OriginStep | QaStep)):
        if step is not ingest:
            keys.insert(0, re.sub(r"-q\d+(-\d+)?$", "", keys[0]))
        for piece in likely or pieces:
            tables = [plan.require_result(step, piece).table(name) for name in ("rows", "rejects")[: len(keys)]]
            if any(any(find(plan, table, pl.col("_key") == key)) for table in tables):
                ingested = plan.require_result(ingest, piece)
                position, row = next(find(plan, ingested.table(), pl.col("_key") == keys[0]))
                line = row_at(plan, ingested.table("origins"), position)["_line"][0]
                yield Located(piece, list(keys), row["_file"][0], lines_before(plan.require_all(ingest))[piece] + line)
