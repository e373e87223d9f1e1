"""Counts one span's lines, rows and unreadable records, and decides whether too many were unreadable to go on.

A *span* is a file, or one byte range of a large file. A *named* field is one that the source's settings name.
"""

from collections.abc import Callable, Sequence

from dj_assets.io.field_names import missing_field_error, normalize_name
from dj_assets.io.hive_partitions import partition_fields, path_fields
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import Unreadable
from dj_assets.io.source_file import Span
from dj_assets.recipe import SourceConfig
from dj_resources.errors import UserError

# Without `source.max_unreadable`, a span may have this many unreadable records, or this share of them if that is more.
TOLERATED_COUNT = 10
TOLERATED_SHARE = 0.1


class ReadStats:
    """What has been read of one span. Its lines count from 1 at the start of the span, not of the file."""

    def __init__(self, span: Span, source: SourceConfig) -> None:
        self.span = span
        self.partition_fields = {**partition_fields(span.file.name), **path_fields(span.file, source.path_fields)}
        self.line_count = 0
        self.kept_count = 0
        self.example_fields: list[str] = []
        """The field names of a table's first record, or of the first unreadable record if that lacks a named field."""
        self.filled_fields: set[str] = set()
        """The named fields that have a value in some record."""
        self._source = source
        self._error_count = 0
        self._first_error: Unreadable | None = None

    def record_errors(self, unreadable: Sequence[Unreadable], get_first_fields: Callable[[], list[str]]) -> None:
        """Count the errors among these records, which are in order. `get_first_fields` names the first one's fields."""
        errors = [record for record in unreadable if record.is_error]
        self._error_count += len(errors)
        if errors and self._first_error is None:
            self._first_error = errors[0]
            if unreadable[0].is_error and unreadable[0].missing_field:
                self.example_fields = get_first_fields()

    def check(self, options: ReadOptions) -> None:
        """Raise if the span, once it is read through, lacks a named field or has too many unreadable records."""
        label = self.span.file.label
        for name in self._source.columns:
            if self._is_misspelled(name):
                raise missing_field_error(label, name, self.example_fields, options)

        error = self._first_error
        if error is None or not self._has_too_many_errors(error):
            return
        missing = error.missing_field
        if missing and not self.kept_count and self.example_fields and missing not in self.example_fields:
            raise missing_field_error(label, missing, self.example_fields, options)
        place = f"{label} (from byte {self.span.start:,})" if self.span.start else f"{label}:{error.line}"
        count = f"{self._error_count:,} of {self._error_count + self.kept_count:,} rows are unreadable."
        advice = "Mend the file, exclude it, or raise source.max_unreadable to set them aside."
        raise UserError(f"{place}: {error.reason}. {count} {advice}")

    def _is_misspelled(self, column: str) -> bool:
        """Return whether the file has a table's column only in another letter case. Lacking it is allowed."""
        if column in self.filled_fields or column in self.example_fields:
            return False
        return normalize_name(column) in map(normalize_name, self.example_fields)

    def _has_too_many_errors(self, first_error: Unreadable) -> bool:
        span = self.span
        max_share = self._source.max_unreadable
        total = float(self._error_count + self.kept_count)
        if max_share and total == 1:  # A file that is one document cannot lose a share of its rows.
            return False
        if span.number > 0:  # The last range may be tiny, so it is judged as if it were as long as the others.
            total *= self._source.piece_size / (span.end - span.start)
        if max_share is not None:
            return self._error_count > max_share * total
        lacks_field_from_the_top = first_error.missing_field and span.number == 0
        if not self.kept_count and (span.is_whole or lacks_field_from_the_top):
            return True
        return self._error_count > max(TOLERATED_COUNT, TOLERATED_SHARE * total)
