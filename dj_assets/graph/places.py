"""The file and line of a few rows. It reads a piece only as far as the last of them."""

from collections.abc import Collection, Sequence
from typing import Any

from dj_assets.engine.origins import OriginFacts, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.store.records import Result


def places_of(plan: Plan, step: PieceStep, piece: Piece, rows: Sequence[dict[str, Any]]) -> list[str]:
    """`FILE:LINE` for each of these rows or rejects of a piece."""
    origin = origin_of(step)
    documents = [row.get("_document") or row.get("_key") for row in rows]
    lines = _lines(plan, plan.require_result(origin, piece), set(filter(None, documents)))
    labels = {span.file.id: span.file.label for span in piece.spans}
    before = _lines_before(plan, origin, piece)
    places = []
    for row, document in zip(rows, documents, strict=True):
        label, line = labels[row["_file"]], row["_line"] if "_line" in row else lines[document]
        if before is None:
            places.append(f"{label}, line {line} from byte {piece.spans[0].start:,}")
        else:
            places.append(f"{label}:{before + line}")
    return places


def _lines(plan: Plan, ingested: Result, keys: Collection[str]) -> dict[str | None, int]:
    """The line of each of these documents, counted from the start of the piece."""
    import polars as pl

    from dj_assets.store.tables import read_table

    table, column = ("origins", "_document") if ingested.facts.get("pooled") else ("rows", "_key")
    positions: dict[str, int] = {}
    start = 0
    for batch in read_table(plan.store.output, ingested.table(table), column) if keys else ():
        batch_keys = pl.Series(batch[column])
        for index in batch_keys.is_in(list(keys)).arg_true():
            positions.setdefault(batch_keys[index], start + index)
        start += len(batch)
        if len(positions) == len(keys):
            break
    lines: dict[str | None, int] = {}
    start = 0
    for batch in read_table(plan.store.output, ingested.table("origins"), "_line") if keys else ():
        for key, position in positions.items():
            if start <= position < start + len(batch):
                lines[key] = batch["_line"][position - start].as_py()
        start += len(batch)
        if len(lines) == len(positions):
            break
    return lines


def _lines_before(plan: Plan, origin: PieceStep, piece: Piece) -> int | None:
    """The lines in the earlier ranges of a piece's file. None if one is stale, or is in a partition not looked at."""
    span = piece.spans[0]
    if not span.number:
        return 0
    pieces = plan.sources.pieces(origin.name)
    end = plan.memo.get(("positions", origin), lambda: {each: index for index, each in enumerate(pieces)})[piece]
    results = [plan.result(origin, earlier) for earlier in pieces[end - span.number : end]]
    return sum(result.facts_as(OriginFacts)["lines"] for result in results if result) if all(results) else None
