"""Stored rows that the report quotes, each with the file and line that it came from.

Panels ask for rows by their position, which they can find in small tables, and get back empty examples. After all
panels have asked, `Examples.fetch` fills these in, so that each large table of rows is read only once.

A *piece* is one of the parts that a source is cut into: a group of small files, a file, or a byte range of a large
file. Each file or range in it is a *span*. A step stores a result for each piece, and a piece that has no result for
the current files and settings is *stale*. A row's *origin* is the step at which it entered its dataset.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from dj_assets.columnar.arrays import to_batch
from dj_assets.engine.origins import OriginFacts, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.fields.tables import describe_row
from dj_assets.media.files import files_by_row
from dj_assets.media.thumbnails import Thumbnail, make_thumbnail
from dj_assets.panels.reading import fresh_results, read_frames, sampling_scores
from dj_assets.store.records import Table
from dj_assets.store.tables import RowCursor, read_table

MAX_TEXT_CHARS = 20_000
"""An example holds only this much of each text."""
MAX_THUMBNAILS = 4
BYTES_SEARCHED = 1 << 30
"""`Examples.pieces_to_search` picks pieces with about this many bytes of rows."""
TEXT_COLUMNS = ("text", "query", "response", "_passage", "_raw", "_reply")
"""A document's text; a question, its answer and their passage; an unreadable record as written; and a model's reply."""


@dataclass
class Example:
    """A quoted row. Only `value` is set before `Examples.fetch` is called."""

    value: object = None
    """What the panel wants to show beside the row, such as the measurement that it was dropped for."""
    key: str | None = None
    """The row's identifier, or None for a record that could not be read."""
    file: str = ""
    line: int | None = None
    """The line in the file. It stays None if an earlier piece of the file is stale, since its lines cannot be
    counted."""
    turn: int | None = None
    """The turn of a conversation for which a filter set the row aside."""
    texts: dict[str, str] = field(default_factory=dict)
    """The start of each of `TEXT_COLUMNS` that has a value in the row."""
    lengths: dict[str, int] = field(default_factory=dict)
    """The full length of each of those texts, in characters."""
    thumbnails: list[Thumbnail] = field(default_factory=list)
    """One for each of its first few images."""
    image_count: int = 0


class _Request(NamedTuple):
    position: int
    example: Example


class _SourceDocument(NamedTuple):
    """Where a document was first stored: the step that read its file, and its piece and key there."""

    step: PieceStep
    piece: Piece
    key: str


class Examples:
    """Collects the requests of all panels for rows to quote, and then fetches the rows."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._output = plan.store.output
        self._requests: dict[tuple[PieceStep, Piece, str], list[_Request]] = defaultdict(list)
        self._thumbnails: dict[bytes, Thumbnail] = {}

    def request(self, step: PieceStep, piece: Piece, table: str, position: int, value: object = None) -> Example:
        """Return an example that will hold the row at this position, from 0, of one of a step's tables.

        `table` is `rows` for the rows that the step kept, or `rejects` for those that it set aside.
        """
        example = Example(value)
        self._requests[step, piece, table].append(_Request(position, example))
        return example

    def request_sample(self, step: PieceStep, count: int) -> list[Example]:
        """Return examples for up to `count` of the rows that a step kept, from all over the dataset."""
        results = fresh_results(self._plan, step)
        total = sum(result.rows for result in results.values())
        if total <= count:
            positions = list(range(total))
        else:
            positions = sorted({int(score * total) for score in sampling_scores(0, count)})

        examples = []
        piece_start = 0
        for piece, result in results.items():
            for position in positions:
                if piece_start <= position < piece_start + result.rows:
                    examples.append(self.request(step, piece, "rows", position - piece_start))
            piece_start += result.rows
        return examples

    def pieces_to_search(self, step: PieceStep) -> set[Piece]:
        """Return evenly spaced pieces to take examples from, so that fetching does not read all of a large dataset."""
        results = fresh_results(self._plan, step)
        streams = [result.table().stream for result in results.values()]
        total_bytes = sum(stream.size for stream in streams if stream)
        stride = total_bytes // BYTES_SEARCHED + 1
        return set(list(results)[::stride])

    def fetch(self) -> None:
        """Fill in every example that has been requested."""
        by_source_piece: dict[tuple[PieceStep, Piece], list[tuple[str, Example]]] = defaultdict(list)
        for (step, piece, table_name), requests in self._requests.items():
            table = self._plan.require_result(step, piece).table(table_name)
            for example, row in self._read_requested_rows(table, requests):
                _fill_in(example, piece, _with_columns_as_text(row, step))
                self._add_thumbnails(example, row)
                source = _source_document(step, piece, _document_key(row))
                by_source_piece[source.step, source.piece].append((source.key, example))
        for (step, piece), keyed_examples in by_source_piece.items():
            self._number_lines(step, piece, keyed_examples)
        self._requests.clear()

    def _add_thumbnails(self, example: Example, row: pl.DataFrame) -> None:
        [files] = files_by_row(to_batch(row), "image")
        example.image_count = len(files)
        for file in files[:MAX_THUMBNAILS]:
            if file.digest not in self._thumbnails:
                self._thumbnails[file.digest] = make_thumbnail(file, self._plan.resources.compute)
            example.thumbnails.append(self._thumbnails[file.digest])

    def _read_requested_rows(
        self, table: Table, requests: Sequence[_Request]
    ) -> Iterator[tuple[Example, pl.DataFrame]]:
        last_position = max(request.position for request in requests)
        for start, frame in read_frames(self._output, table):
            end = start + frame.height
            for position, example in requests:
                if start <= position < end:
                    yield example, frame[position - start]
            if end > last_position:
                return

    def _number_lines(self, origin: PieceStep, piece: Piece, keyed_examples: Sequence[tuple[str, Example]]) -> None:
        """Set the line of each example, given the key of its document in one piece of the step that read it."""
        lines_before = self._count_lines_before(origin, piece)
        # Only an unreadable record has its line number in its own row. The others' are in the table `origins`.
        keys_without_line = {key for key, example in keyed_examples if example.line is None}
        line_by_key = self._find_lines(origin, piece, keys_without_line)
        for key, example in keyed_examples:
            if lines_before is None:
                example.line = None
            else:
                example.line = lines_before + (example.line or line_by_key[key])

    def _find_lines(self, origin: PieceStep, piece: Piece, keys: Collection[str]) -> dict[str, int]:
        """Return the line of each of these documents, counted from the start of its span."""
        line_by_key: dict[str, int] = {}
        if not keys:
            return line_by_key
        result = self._plan.require_result(origin, piece)
        origins = RowCursor(read_table(self._output, result.table("origins"), "_line"))
        for _, frame in read_frames(self._output, result.table(), "_key"):
            lines = pl.Series(origins.take(frame.height)["_line"])
            matches = frame.with_columns(line=lines).filter(pl.col("_key").is_in(list(keys)))
            line_by_key.update(matches.rows())
            if len(line_by_key) == len(keys):
                break
        return line_by_key

    def _count_lines_before(self, origin: PieceStep, piece: Piece) -> int | None:
        """Return how many lines of the piece's file are in earlier pieces, or None if one of those is stale."""
        span = piece.spans[0]
        if span.number == 0:
            return 0
        line_count = 0
        for other in self._plan.sources.pieces(origin.name):
            other_span = other.spans[0]
            if other_span.file is span.file and other_span.number < span.number:
                result = self._plan.result(origin, other)
                if result is None:
                    return None
                line_count += result.facts_as(OriginFacts)["lines"]
        return line_count


def _with_columns_as_text(row: pl.DataFrame, step: PieceStep) -> pl.DataFrame:
    """Give a table's row a `text` to quote, which lists its columns."""
    if not step.source_schema.is_table or "label" not in row.columns:
        return row
    return row.with_columns(text=pl.lit(describe_row(to_batch(row), step.source_schema)))


def _fill_in(example: Example, piece: Piece, row: pl.DataFrame) -> None:
    for column in TEXT_COLUMNS:
        text = _cell(row, column)
        if text is not None:
            example.texts[column] = text[:MAX_TEXT_CHARS]
            example.lengths[column] = len(text)
    example.key = _cell(row, "_key")
    example.line = _cell(row, "_line")
    example.turn = _cell(row, "_turn")
    file_id = _cell(row, "_file")
    example.file = next(span.file.label for span in piece.spans if span.file.id == file_id)


def _cell(row: pl.DataFrame, column: str) -> Any:
    return row[column][0] if column in row.columns else None


def _document_key(row: pl.DataFrame) -> str:
    """Return the key of the document that a row is, or was generated from. An unreadable line has none."""
    key: str = _cell(row, "_document") or _cell(row, "_key") or ""
    return key


def _source_document(step: PieceStep, piece: Piece, key: str) -> _SourceDocument:
    """Follow a document back through any pools to the step that read it from its file.

    A pool is a dataset that puts together the rows of others, its members, and starts each key with the member's name.
    """
    while piece.member is not None:
        key = key.removeprefix(f"{piece.member.dataset}-")
        step, piece = origin_of(step).input_of(piece)
    return _SourceDocument(origin_of(step), piece, key)
