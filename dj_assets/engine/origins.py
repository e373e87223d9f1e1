"""Where rows came from. Ingest keeps line numbers beside the rows, so that moving a line changes no result."""

from collections.abc import Iterator
from urllib.parse import unquote

import polars as pl

from dj_assets.columnar.arrays import copied, to_frame
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Result
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder


def lines_before(plan: Plan, ingest: PieceStep) -> dict[Piece, int]:
    """For each piece, the lines in the earlier ranges of its file."""
    before, total = {}, 0
    for piece, result in plan.require_all(ingest).items():
        before[piece] = total = total if piece.spans[0].number else 0
        total += result.facts["lines"]
    return before


def lines_by_key(folder: Folder, ingested: Result) -> pl.DataFrame:
    """The `_key` and `_line` of one piece's documents."""

    def column(table: str, name: str, kind: type[pl.DataType]) -> pl.Series:
        parts = (pl.Series(name, copied(batch)[name]) for batch in read_table(folder, ingested.table(table), name))
        return pl.concat([pl.Series(name, dtype=kind), *parts])

    keys = (
        column("origins", "_document", pl.String) if ingested.facts.get("pooled") else column("rows", "_key", pl.String)
    )
    lines = pl.DataFrame([keys.alias("_key"), column("origins", "_line", pl.Int64)])
    return lines.unique("_key", keep="first")


def check_unique_ids(task: TaskContext, ingest: PieceStep) -> None:
    before = lines_before(task.plan, ingest)

    def origins() -> Iterator[pl.DataFrame]:
        for piece, result in task.plan.require_all(ingest).items():
            for batch in task.read(result.table("origins")):
                yield to_frame(batch).with_columns(pl.col("_line") + before[piece])

    for chunk in task.sort(origins(), ["_key"]):
        if len(repeated := chunk["_key"].filter(chunk["_key"] == chunk["_key"].shift())):
            files = {file.id: (rank, file.label) for rank, file in enumerate(task.plan.files(ingest.name))}
            rows = chunk.filter(pl.col("_key") == repeated[0]).select("_file", "_line").rows()
            places = [f"{label}:{line}" for (_, label), line in sorted((files[file], line) for file, line in rows)]
            message = f'"{unquote(repeated[0])}" is the id at both {places[0]} and {places[1]}.'
            advice = "Make the ids unique, or remove this setting to key rows by position."
            raise ingest.file.error(f"{message} {advice}", "datasets", ingest.name, "source", "id")
