"""Rows to quote. They are chosen by position, from small side tables, and then each table that has one is read once."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from dj_assets.engine.origins import OriginFacts, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.report.reading import frames, fresh, lots
from dj_assets.store.tables import Cursor, read_table

CHARS_HELD = 20_000
BYTES_SEARCHED = 1 << 30
"""Examples come from about this much of a stage's rows, unless there is none in that."""
QUOTED = ("text", "query", "response", "_passage", "_raw", "_reply")


@dataclass
class Example:
    """Empty until `Examples.fetch`."""

    value: object = None
    key: str | None = None
    file: str = ""
    line: int | None = None
    texts: dict[str, str] = field(default_factory=dict)
    """The start of each column in `QUOTED` that has a value."""
    lengths: dict[str, int] = field(default_factory=dict)


class Examples:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._wanted: dict[tuple[PieceStep, Piece, str], list[tuple[int, Example]]] = defaultdict(list)

    def at(self, step: PieceStep, piece: Piece, table: str, position: int, value: object = None) -> Example:
        self._wanted[step, piece, table].append((position, example := Example(value)))
        return example

    def spread(self, step: PieceStep, count: int) -> list[Example]:
        """Some of the rows that a step kept, from all over the dataset."""
        results = fresh(self._plan, step)
        total, start, found = sum(result.rows for result in results.values()), 0, []
        numbers = range(total) if total <= count else sorted({int(lot * total) for lot in lots(0, count)})
        for piece, result in results.items():
            found += [self.at(step, piece, "rows", n - start) for n in numbers if 0 <= n - start < result.rows]
            start += result.rows
        return found

    def searched(self, step: PieceStep) -> set[Piece]:
        """Pieces at even steps, so that the examples of a large dataset do not take a reading of it all."""
        results = fresh(self._plan, step)
        size = sum(stream.size for result in results.values() if (stream := result.table().stream))
        return set(list(results)[:: size // BYTES_SEARCHED + 1])

    def fetch(self) -> None:
        unplaced: dict[tuple[PieceStep, Piece], list[tuple[str, Example]]] = defaultdict(list)
        for (step, piece, table), wanted in self._wanted.items():
            last = max(position for position, _ in wanted)
            for start, frame in frames(self._plan, self._plan.require_result(step, piece).table(table)):
                for position, example in wanted:
                    if 0 <= position - start < frame.height:
                        document = _fill(example, piece, frame[position - start])
                        ingest, own, key = _read_by(step, piece, document)
                        unplaced[ingest, own].append((key, example))
                if start + frame.height > last:
                    break
        for (ingest, piece), examples in unplaced.items():
            before = self._lines_before(ingest, piece)
            lines = self._lines(ingest, piece, {key for key, example in examples if example.line is None})
            for key, example in examples:
                example.line = None if before is None else before + (example.line or lines[key])
        self._wanted.clear()

    def _lines(self, ingest: PieceStep, piece: Piece, keys: Collection[str]) -> dict[str, int]:
        result, found = self._plan.require_result(ingest, piece), dict[str, int]()
        origins = Cursor(read_table(self._plan.store.output, result.table("origins"), "_line"))
        for _, frame in frames(self._plan, result.table(), "_key") if keys else ():
            lines = frame.with_columns(line=pl.Series(origins.take(frame.height)["_line"]))
            found.update(lines.filter(pl.col("_key").is_in(list(keys))).rows())
            if len(found) == len(keys):
                break
        return found

    def _lines_before(self, ingest: PieceStep, piece: Piece) -> int | None:
        """Those in the earlier ranges of its file. None while one of these is stale."""
        file, number = piece.spans[0].file, piece.spans[0].number
        earlier = [
            self._plan.result(ingest, other)
            for other in (self._plan.sources.pieces(ingest.name) if number else ())
            if other.spans[0].file is file and other.spans[0].number < number
        ]
        return sum(result.facts_as(OriginFacts)["lines"] for result in earlier if result) if all(earlier) else None


def _read_by(step: PieceStep, piece: Piece, key: str) -> tuple[PieceStep, Piece, str]:
    """The step that read a document from its file, and its piece and key there, before any pool."""
    if piece.member is None:
        return origin_of(step), piece, key
    return _read_by(*origin_of(step).input_of(piece), key.removeprefix(f"{piece.member.dataset}-"))


def _fill(example: Example, piece: Piece, row: pl.DataFrame) -> str:
    """Gives the key of the row's document, which an unreadable line lacks."""
    for name in QUOTED:
        if name in row.columns and (text := row[name][0]) is not None:
            example.texts[name], example.lengths[name] = text[:CHARS_HELD], len(text)
    known = {name: row[name][0] for name in ("_key", "_document", "_file", "_line") if name in row.columns}
    example.key, example.line = known.get("_key"), known.get("_line")
    example.file = next(span.file.label for span in piece.spans if span.file.id == known["_file"])
    return str(known.get("_document") or example.key)
