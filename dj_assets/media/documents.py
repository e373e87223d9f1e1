"""What a filter of media measures: the files of some rows, each with its row's text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.media.files import MediaFile
from dj_assets.text.documents import Documents

if TYPE_CHECKING:
    from dj_assets.media.images import ImageReader


class MediaDocuments(Documents):
    """A batch of rows with their files of one kind. A filter gives a value for each of `files`, and not each row."""

    def __init__(
        self, frame: pl.DataFrame, files_by_row: Sequence[Sequence[MediaFile]], reader: ImageReader | None
    ) -> None:
        super().__init__(frame)
        self.files_by_row = files_by_row
        self.files = [file for files in files_by_row for file in files]
        self.file_counts: NumpyArray = np.array([len(files) for files in files_by_row], np.int64)
        self.row_of_file = np.repeat(np.arange(len(files_by_row)), self.file_counts)
        self._reader = reader

    @property
    def reader(self) -> ImageReader:
        """Only a filter of images has one."""
        assert self._reader is not None
        return self._reader

    @cached_property
    def text_of_file(self) -> list[str]:
        return self.text.gather(self.row_of_file).to_list()

    def with_files_of(self, is_wanted: NumpyArray) -> MediaDocuments:
        """Return the same rows, of which only the wanted ones still have their files."""
        files_by_row = [files if wanted else [] for files, wanted in zip(self.files_by_row, is_wanted, strict=True)]
        return MediaDocuments(self.frame, files_by_row, self._reader)
