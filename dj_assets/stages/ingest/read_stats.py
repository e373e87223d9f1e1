"""Keeps count of one span's lines, and decides whether too many were lost to go on."""

from collections.abc import Callable, Collection, Iterable

from dj_assets.io.detection import plain_name
from dj_assets.io.records import Unreadable
from dj_assets.io.source_file import Span
from dj_assets.recipe import SourceConfig
from dj_assets.settings import quoted
from dj_resources.errors import UserError

TOLERATED_ROWS, TOLERATED_SHARE = 10, 0.1


class ReadStats:
    """Line numbers count from the start of the span, which is all that a span can know."""

    def __init__(self, span: Span, source: SourceConfig) -> None:
        self.span, self._source = span, source
        self.lines = self.kept = self._lost = 0
        self._first_fault: Unreadable | None = None
        self.example: list[str] = []
        """The fields of a record that lacks a named one."""
        self.filled: set[str] = set()
        """A table's columns that have a value in some record."""

    def record_errors(self, faults: Iterable[Unreadable], names: Callable[[], list[str]]) -> None:
        """In order, and numbered. `names` gives the fields of the first."""
        for number, fault in enumerate(faults):
            self._lost += fault.is_fault
            if fault.is_fault and not self._first_fault:
                self._first_fault = fault
                self.example = names() if fault.lacks and not number else self.example

    def check(self) -> None:
        # One file may lack a table's column, unless it has it in another case.
        for name in self._source.columns:
            if name not in (*self.filled, *self.example) and plain_name(name) in map(plain_name, self.example):
                raise missing_field(self.span, name, self.example, self._source)
        if (fault := self._first_fault) and self._lost_too_many(fault):
            if fault.lacks and not self.kept and self.example and fault.lacks not in self.example:
                raise missing_field(self.span, fault.lacks, self.example, self._source)
            label, start = self.span.file.label, self.span.start
            where = f"{label} (from byte {start:,})" if start else f"{label}:{fault.line}"
            count = f"{self._lost:,} of {self._lost + self.kept:,} rows are unreadable."
            advice = "Mend the file, exclude it, or raise source.max_unreadable to set them aside."
            raise UserError(f"{where}: {fault.reason}. {count} {advice}")

    def _lost_too_many(self, first: Unreadable) -> bool:
        span, share, total = self.span, self._source.max_unreadable, float(self._lost + self.kept)
        if share and total == 1:  # A file that is one document is all lost or not at all.
            return False
        if span.number:  # The last range may be a sliver, and is judged as if it were as long as the others.
            total *= self._source.piece_size / (span.end - span.start)
        if share is not None:
            return self._lost > share * total
        if not self.kept and (span.is_whole or (first.lacks and not span.number)):
            return True
        return self._lost > max(TOLERATED_ROWS, TOLERATED_SHARE * total)


def missing_field(span: Span, name: str, present: Collection[str], source: SourceConfig) -> UserError:
    has = quoted(each[:40] for each in list(present)[:20]) or "no others"
    advice = f"Set {source.named.get(name, 'source.text')}."
    if not {"data", "rows", "items", "records", "results"}.isdisjoint(present):
        advice += " For rows that are in a list inside it, set source.records."
    if 39 <= len(present) <= 41:
        advice += " For click logs, set source.format: criteo."
    return UserError(f'{span.file.label}: no field "{name}". It has {has}. {advice}')
