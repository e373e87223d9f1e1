"""Finds the lines or paragraphs of a batch of texts, and cuts some of them out, on the texts' bytes.

The lines cover the bytes without gaps. A line includes its ending, which is `\\n` or `\\r\\n`, and a paragraph includes
the blank lines that follow it. A line's *index* counts from the start of the batch, and blank lines have one too.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.text.char_classes import SPACE

Unit = Literal["line", "paragraph"]

NEWLINE = ord("\n")
LINES_PER_WINDOW = 1 << 16
"""How many lines are worked on at once, since that takes many times the size of a short line."""
LINE_ENDING = r"\r?\n$"
PARAGRAPH_ENDING = rf"(\r?\n)[{SPACE}]*$"
"""Matches the ending of a paragraph's last line, and the blank lines after it."""


def is_blank(texts: pl.Series) -> NumpyArray:
    """Return whether each text has nothing but white space."""
    return ~texts.str.contains(f"[^{SPACE}]").to_numpy()


class TextLines:
    """The lines of some texts."""

    def __init__(self, texts: pa.Array, unit: Unit) -> None:
        self._unit = unit
        self._data = arrays.value_bytes(texts)
        self._text_offsets = arrays.offsets(texts) - arrays.offsets(texts)[0]
        self._offsets = self._find_lines()
        """The byte at which each line starts, and then where the last one ends."""
        if unit == "paragraph":
            self._offsets = self._join_into_paragraphs()
        self.text_starts = np.searchsorted(self._offsets, self._text_offsets)
        """The index of each text's first line, and then the number of lines."""

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _find_lines(self) -> NumpyArray:
        is_start = np.empty(len(self._data) + 1, bool)
        np.equal(self._data, NEWLINE, out=is_start[1:])
        is_start[self._text_offsets] = True
        return np.flatnonzero(is_start)

    def _join_into_paragraphs(self) -> NumpyArray:
        """Return the offsets of the lines that start a text, or that are not blank and follow a blank one."""
        is_blank_line = np.zeros(len(self._offsets), bool)
        for start, lines in self._windows():
            is_blank_line[start : start + len(lines)] = is_blank(lines)
        is_start = np.zeros(len(self._offsets), bool)
        is_start[1:] = is_blank_line[:-1] & ~is_blank_line[1:]
        is_start[np.searchsorted(self._offsets, self._text_offsets)] = True
        offsets: NumpyArray = self._offsets[is_start]
        return offsets

    def _windows(self) -> Iterator[tuple[int, pl.Series]]:
        for start in range(0, len(self), LINES_PER_WINDOW):
            offsets = self._offsets[start : start + LINES_PER_WINDOW + 1]
            data = self._data[offsets[0] : offsets[-1]]
            yield start, pl.Series("line", arrays.strings_from_buffer(offsets - offsets[0], data))

    def contents(self) -> Iterator[tuple[int, pl.Series]]:
        """Yield all lines without their endings, some at a time, with the index of the first of those."""
        for start, lines in self._windows():
            yield start, self._without_endings(lines)

    def _without_endings(self, lines: pl.Series) -> pl.Series:
        if self._unit == "line":
            return lines.str.strip_suffix("\n").str.strip_suffix("\r")
        return lines.str.replace(PARAGRAPH_ENDING, "").str.replace_all("\r\n", "\n", literal=True)

    def content_at(self, index: int) -> str:
        """Return one line without its ending."""
        line = self._data[self._offsets[index] : self._offsets[index + 1]].tobytes().decode()
        content: str = self._without_endings(pl.Series([line]))[0]
        return content

    def line_breaks_before(self, index: int) -> int:
        return int(np.count_nonzero(self._data[: self._offsets[index]] == NEWLINE))

    def without(self, is_removed: NumpyArray) -> pl.Series:
        """Return the texts without the lines that a mask marks."""
        # Neighbouring lines of one text that have the same fate are copied, or left out, as one run.
        starts_run = np.zeros(len(self._offsets), bool)
        starts_run[1:-1] = is_removed[1:] != is_removed[:-1]
        starts_run[self.text_starts] = True
        run_offsets = self._offsets[starts_run]
        is_kept_run = ~is_removed[starts_run[:-1]]
        runs = pa.record_batch({"run": arrays.strings_from_buffer(run_offsets, self._data)})
        kept_runs = arrays.filter_rows(runs, is_kept_run)["run"]

        kept_runs_before = arrays.offsets_from_lengths(is_kept_run)
        first_runs = kept_runs_before[np.searchsorted(run_offsets, self._text_offsets)]
        texts = arrays.strings_from_buffer(arrays.offsets(kept_runs)[first_runs], arrays.value_bytes(kept_runs))
        return self._restore_ends(pl.Series("text", texts), is_removed)

    def _restore_ends(self, texts: pl.Series, is_removed: NumpyArray) -> pl.Series:
        """Make each text that has lost its last line end as it did before: with a line ending, or without one."""
        has_lines = np.flatnonzero(np.diff(self.text_starts))
        lost_last_line = has_lines[is_removed[self.text_starts[has_lines + 1] - 1]]
        had_ending = self._data[self._text_offsets[lost_last_line + 1] - 1] == NEWLINE
        if self._unit == "line":
            replacements = [(lost_last_line[~had_ending], LINE_ENDING, "")]
        else:
            replacements = [
                (lost_last_line[~had_ending], PARAGRAPH_ENDING, ""),
                (lost_last_line[had_ending], PARAGRAPH_ENDING, "$1"),
            ]
        for positions, pattern, replacement in replacements:
            if len(positions):
                texts = texts.scatter(positions, texts.gather(positions).str.replace(pattern, replacement))
        return texts
