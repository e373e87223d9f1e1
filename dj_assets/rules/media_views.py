"""Gives the rules that read media the files of a batch of rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from dj_assets.engine.image_cache import ImageCache
from dj_assets.filters import Rule
from dj_assets.filters.media import NO_FILE, MediaFilter, MediaRule, reads_images
from dj_assets.media.documents import MediaDocuments
from dj_assets.media.files import files_by_row
from dj_resources.compute import Compute

if TYPE_CHECKING:
    from dj_assets.media.images import ImageReader


class BatchMedia:
    """The media of one batch, for all the rules of a step. They stay out of Polars, which would copy them."""

    def __init__(
        self, rows: pa.RecordBatch, compute: Compute, rules: Sequence[Rule] = (), cache: ImageCache | None = None
    ) -> None:
        self.rows = rows
        """The rows with their media as those were last cleaned."""
        self._compute = compute
        self._rules = rules
        self._cache = cache

    @cached_property
    def reader(self) -> "ImageReader":
        from dj_assets.media.decoding import ImageDecoder
        from dj_assets.media.images import ImageReader

        model_count = sum(reads_images(rule) and bool(rule.models) for rule in self._rules)
        return ImageReader(self._compute, self._cache, ImageDecoder(self._compute, keeps_pixels=model_count > 1))

    def documents_for(self, rule: MediaRule, frame: pl.DataFrame) -> MediaDocuments:
        files = files_by_row(self.rows, rule.kind, rule.parts)
        if isinstance(rule, MediaFilter) and not rule.keep_missing:
            files = [row_files or [NO_FILE] for row_files in files]
        return MediaDocuments(frame, files, self.reader if reads_images(rule) else None)

    def count_rows_without_files(self, rule: MediaRule) -> int:
        return sum(not files for files in files_by_row(self.rows, rule.kind, rule.parts))

    def release(self) -> None:
        """Free the decoded images. A finished batch may have to wait for those before it."""
        vars(self).pop("reader", None)
