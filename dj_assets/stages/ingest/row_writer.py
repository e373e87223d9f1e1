"""Writes a piece's batches in order: gives the rows their keys and media, and accounts for every line."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.io.nested_fields import only_fields, rows_with
from dj_assets.io.records import Parsed, Unreadable
from dj_assets.recipe import SourceConfig
from dj_assets.rows.shapes import mixed_rows_error, shape_of
from dj_assets.stages.ingest.attaching import Unattachable, attach
from dj_assets.stages.ingest.batching import Batch
from dj_assets.stages.ingest.referenced_files import ReferencedFiles
from dj_resources.compute import read_ahead

FAULTS = {"_line": pl.Int64, "_reason": pl.String, "_raw": pl.String, "_file": pl.UInt64}


class RowWriter:
    def __init__(
        self, task: TaskContext, piece: Piece, source: SourceConfig, referenced_files: ReferencedFiles
    ) -> None:
        self._task, self._source, self.named = task, source, referenced_files
        self._shapes: dict[tuple[str, ...], str] = {}
        self.reasons, self.seen = Counter[str](), set[str]()

    def record(self, batch: Batch, most: int | None) -> None:
        """`most` rows at most, for a trial, whose batches are of one file."""
        parsed = batch.parsed
        if most is not None and len(parsed.line) >= most:
            parsed.keep(np.arange(len(parsed.line)) < most)
            parsed.unreadable = [fault for fault in parsed.unreadable if fault.line < parsed.line[-1]]
        self._note_fields(batch)
        before = []
        for account, lines in zip(batch.accounts, batch.lines, strict=True):
            before.append(account.lines + 1)
            account.lines += lines
            account.filled |= batch.filled
            account.example = account.example or batch.example
        for some in self._with_media(batch):
            if len(some.line):
                self._write_rows(batch, some, np.array(before))
        if parsed.unreadable or any(batch.unreadable):
            self._write_faults(batch, before)

    def _note_fields(self, batch: Batch) -> None:
        self.seen |= batch.filled
        fields = batch.parsed.columns.get("_fields")
        for name in {*(self._source.keep_fields or ()), *(self._source.media or ())} - self.seen if fields else ():
            if rows_with(fields, [name]):
                self.seen.add(name)

    def _with_media(self, batch: Batch) -> Iterator[Parsed]:
        """In slices that fit in memory, since a short line can name a large file."""
        parsed = batch.parsed
        if "_media" not in parsed.columns or not (
            rows := rows_with(parsed.columns["_fields"], self._source.media_fields)
        ):
            yield parsed
            return
        files = [batch.accounts[stretch].span.file for stretch in batch.stretch_of(parsed.line).tolist()]
        fields, media, wanted = parsed.columns["_fields"].to_pylist(), parsed.columns["_media"].to_pylist(), set(rows)

        def load(row: int) -> tuple[bytes, str] | Unattachable:
            try:
                is_named = row in wanted and not media[row]
                return (
                    attach(fields[row], files[row], self._source, self.named) if is_named else (media[row], fields[row])
                )
            except Unattachable as error:
                return error

        held: dict[int, tuple[bytes, str]] = {}
        size, lookups = 0, min(8, self.named.home(files[0])[0].lookups)
        for row, loaded in enumerate(read_ahead(load, range(len(fields)), lookups)):
            if isinstance(loaded, Unattachable):
                parsed.unreadable.append(Unreadable(line := int(parsed.line[row]), str(loaded), parsed.quote(line)))
            else:
                held[row], size = loaded, size + len(loaded[0])
            if held and (size >= self._task.compute.batch_bytes or row == len(fields) - 1):
                (some := replace(parsed)).keep(np.isin(np.arange(len(fields)), list(held)))
                some.columns["_media"] = arrays.binaries([data for data, _ in held.values()])
                some.columns["_fields"] = arrays.to_array(pl.Series([own for _, own in held.values()]))
                yield some
                self._task.compute.stop_if_cancelled()
                held, size = {}, 0

    def _write_rows(self, batch: Batch, parsed: Parsed, before: arrays.Array) -> None:
        stretch, columns = batch.stretch_of(parsed.line), dict(parsed.columns)
        counts, firsts = np.bincount(stretch, minlength=len(batch.accounts)), []
        for account, count in zip(batch.accounts, counts.tolist(), strict=True):
            firsts.append(account.kept)
            account.kept += count
        spans = [account.span for account in batch.accounts]
        if (keys := columns.pop("_key", None)) is None:
            numbers = pl.Series(np.arange(len(stretch)) + (firsts - arrays.starts_of(counts)[:-1])[stretch])
            starts = pl.Series([f"{span.file.id:016x}-{span.number}-" for span in spans])
            keys = arrays.to_array(
                (starts.gather(stretch) if len(spans) > 1 else starts) + numbers.cast(pl.String).str.zfill(7)
            )
        if self._source.keep_fields is not None and "_fields" in columns:
            columns["_fields"] = arrays.to_array(only_fields(pl.Series(columns["_fields"]), self._source.keep_fields))
        files = arrays.from_numpy(np.array([span.file.id for span in spans], np.uint64)[stretch])
        rows = pa.record_batch({"_key": keys, "_file": files, **columns})
        self._shapes.setdefault(shape_of(rows.schema), spans[stretch[0]].file.label)
        if len(self._shapes) > 1:
            raise mixed_rows_error({label: shape for shape, label in self._shapes.items()})
        # With ids, the check for repeats reads this table alone.
        origins = rows.select(["_key", "_file"] if self._source.id else [])
        lines = arrays.from_numpy(batch.line[parsed.line] + before[stretch])
        self._task.write(arrays.with_columns(origins, _line=lines), "origins")
        self._task.write(rows)

    def _write_faults(self, batch: Batch, before: list[int]) -> None:
        found: dict[int, list[tuple[Unreadable, int]]] = defaultdict(list)
        for stretch, faults in enumerate(batch.unreadable):
            found[stretch] += [(fault._replace(line=fault.line + before[stretch]), -1) for fault in faults]
        lines = np.array([fault.line for fault in batch.parsed.unreadable], np.int64)
        for fault, stretch, line in zip(
            batch.parsed.unreadable, batch.stretch_of(lines).tolist(), batch.line[lines].tolist(), strict=True
        ):
            found[stretch].append((fault._replace(line=line + before[stretch]), fault.line))
        rows = []
        for stretch in sorted(stretch for stretch in found if found[stretch]):
            own, account = sorted(found[stretch], key=lambda pair: (pair[0].line, pair[1])), batch.accounts[stretch]
            account.record_errors([fault for fault, _ in own], partial(batch.parsed.names, own[0][1]))
            rows += [
                (fault.line, _storable(fault.reason), _storable(fault.raw), account.span.file.id) for fault, _ in own
            ]
        self.reasons.update(reason for _, reason, _, _ in rows)
        self._task.write(arrays.to_batch(pl.DataFrame(rows, FAULTS, orient="row")), "rejects")


def _storable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
