"""Finds where a row starts, given its key, its id, or its file and line.

A route is the list of steps that a dataset's rows pass through. Its first step, the origin, reads the documents. A
later step may make new rows from a document, and gives each the document's key with a suffix.

A key is a row's name, which is its id with unsafe characters escaped. A piece is a part of the source, and is made of
spans, each a file or a byte range of one. A row that was set aside is in a step's table `rejects`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from dj_assets.engine.origins import lines_before
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.rows.keys import escape_key
from dj_assets.tracing.search import StoredRow, find_by_key, find_rows, row_at
from dj_assets.tracing.step import ExplainingStep


class RowLocation(NamedTuple):
    piece: Piece
    file_id: int
    line: int
    """The line in the whole file, and not within the span."""
    keys: dict[PieceStep, str]
    """The key that the origin gave the document, and then each key that a step gave to the row or an ancestor."""
    unreadable: StoredRow | None = None
    """The row that the origin set aside, if the line could not be read. There are no keys then."""


def locate_rows(plan: Plan, route: Sequence[PieceStep], query: str) -> Iterator[RowLocation]:
    """Find a row by what the user typed: `FILE:LINE`, a key, or an id that is not escaped as a key is.

    A line has several rows if it holds a list of them, or if they were made from it before they were pooled.
    """
    origin = route[0]
    file_name, _, line = query.rpartition(":")
    file_ids = _find_files(plan, origin, file_name)
    if file_ids and line.isdecimal():
        for file_id in file_ids:
            yield from _locate_by_line(plan, origin, file_id, int(line))
        return

    escaped = escape_key(pl.Series([query]))[0]
    for key in dict.fromkeys([query, escaped]):
        if location := _locate_by_key(plan, route, _pieces_to_search(plan, origin, key), key):
            yield location
            return
    yield from _locate_in_sample(plan, route, query)


def _locate_in_sample(plan: Plan, route: Sequence[PieceStep], sample_key: str) -> Iterator[RowLocation]:
    """Find the rows of a sample that has a key of its own, as a pack of conversations has."""
    last = route[-1]
    if not isinstance(last, ExplainingStep):
        return
    for key in last.keys_in_sample(plan.context(last), sample_key):
        if location := _locate_by_key(plan, route, _pieces_to_search(plan, route[0], key), key):
            yield location


def _find_files(plan: Plan, origin: PieceStep, file_name: str) -> list[int]:
    """Return the ids of the source file with this label, name or path. A pool has one for each member that reads it."""
    spellings = {file_name.removeprefix("./"), os.path.abspath(file_name)}
    files = plan.sources.files(origin.name)
    return [file.id for file in files if spellings & {file.label, file.name, file.folder.locate(file.entry.path)}]


def _locate_by_line(plan: Plan, origin: PieceStep, file_id: int, line: int) -> Iterator[RowLocation]:
    output = plan.store.output
    results = plan.require_all(origin)
    for piece, earlier_lines in lines_before(results).items():
        if not any(span.file.id == file_id for span in piece.spans):
            continue
        result = results[piece]
        is_line = pl.col("_line") == line - earlier_lines
        # A piece can have several files, and so several rows with this line number.
        for row_origin in find_rows(output, result.table("origins"), is_line):
            row = row_at(output, result.table("rows"), row_origin.position)
            if row.get("_file") == file_id:
                yield RowLocation(piece, file_id, line, {origin: row.get("_key")})
        for reject in find_rows(output, result.table("rejects"), is_line):
            if reject.get("_file") == file_id:
                yield RowLocation(piece, file_id, line, {}, unreadable=reject)


def _locate_by_key(plan: Plan, route: Sequence[PieceStep], pieces: Sequence[Piece], key: str) -> RowLocation | None:
    """Look for the first step that has the key, among those that give out keys, and then for the row's parent."""
    origin = route[0]
    if piece := _find_piece(plan, origin, pieces, ["rows"], key):
        return _locate_document(plan, origin, piece, key)

    for index, step in enumerate(route):
        if step.makes_new_rows and (piece := _find_piece(plan, step, pieces, ["rows", "rejects"], key)):
            parent_key = re.sub(f"({step.key_suffix_pattern})$", "", key)
            parent = _locate_by_key(plan, route[:index], [piece], parent_key)
            return parent and parent._replace(keys=parent.keys | {step: key})
    return None


def _pieces_to_search(plan: Plan, origin: PieceStep, key: str) -> list[Piece]:
    """Return the pieces that may have the key. The key of a row without an id has its file's id, which narrows them."""
    pieces = plan.sources.pieces(origin.name)
    likely = []
    for piece in pieces:
        if any(f"{span.file.id:016x}-" in key for span in piece.spans):
            likely.append(piece)
    return likely or pieces


def _find_piece(plan: Plan, step: PieceStep, pieces: Sequence[Piece], tables: Sequence[str], key: str) -> Piece | None:
    """Return the first piece for which one of these tables of the step has the key."""
    for piece in pieces:
        result = plan.require_result(step, piece)
        if any(find_by_key(plan.store.output, result.table(table), key) for table in tables):
            return piece
    return None


def _locate_document(plan: Plan, origin: PieceStep, piece: Piece, key: str) -> RowLocation:
    output = plan.store.output
    results = plan.require_all(origin)
    document = find_by_key(output, results[piece].table("rows"), key)
    assert document is not None
    line_in_span = row_at(output, results[piece].table("origins"), document.position).get("_line")
    return RowLocation(piece, document.get("_file"), lines_before(results)[piece] + line_in_span, {origin: key})
