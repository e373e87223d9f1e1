"""A categorical vocabulary as a hash table for each column. A join would build its own again for every batch."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array, starts_of
from dj_assets.engine.task import TaskContext
from dj_assets.kernels import helper, kernel
from dj_assets.stages.vocabulary.coding import coding_for
from dj_assets.stages.vocabulary.files import VocabularyFiles
from dj_resources.errors import UserError

SLOTS_PER_VALUE = 1.6


def read_lines(files: VocabularyFiles, name: str) -> Iterator[pl.Series]:
    with files.open(name) as file:
        while block := file.read(2 << 20) + file.readline():
            lines = block.replace(b"\r\n", b"\n").removesuffix(b"\n")
            yield pl.Series([lines]).cast(pl.String).str.split("\n")[0]


class Lookup:
    """Open addressing. Past `memory` the tables live in a mapped file, which the system pages in and out.

    A slot is a code's one or two 32-bit words and then its id plus one, side by side for a single cache miss.
    """

    def __init__(self, task: TaskContext, files: VocabularyFiles, memory: int) -> None:
        description = files.description()
        self._files, self._coding = files, coding_for(description["modulus"])
        self._words = 1 if description["modulus"] else 2
        sizes = np.array([column["size"] for column in description["columns"]])
        self._starts = starts_of((SLOTS_PER_VALUE * sizes + np.minimum(4 * sizes, 1 << 14) + 1).astype(np.int64))
        length = int(self._starts[-1]) * (self._words + 1)
        if 4 * length <= memory:
            self._slots: Array = np.zeros(length, np.uint32)
        else:
            with tempfile.TemporaryFile(dir=task.output.scratch()) as file:
                self._slots = np.asarray(np.memmap(file, np.uint32, "w+", shape=length))
        task.compute.share_out(lambda index: self._fill(index, description["columns"][index]), range(len(sizes)))

    def _fill(self, index: int, column: dict[str, Any]) -> None:
        first = 0
        for lines in read_lines(self._files, column["file"]):
            ids = np.arange(first, first := first + len(lines), dtype=np.int32)
            is_value = (ids != column["unknown"]) & (ids != column["missing"])
            ids, codes = ids[is_value], self._coding.codes_of_lines(lines.filter(is_value))
            if codes.has_nulls():
                fault = codes.is_null().arg_max()
            else:
                start, end = self._starts[index : index + 2].tolist()
                fault = insert(ids, codes.to_numpy().view(np.uint32), self._words, start, end, self._slots)
            if fault != -1:
                message = "this value is unreadable, or cannot be told from an earlier one."
                raise UserError(f"{column['file']}:{ids[fault] + 1}: {message}")

    def find(self, codes: Array, first_column: int = 0) -> Array:
        """The id of each code in a matrix whose columns are the vocabulary's from `first_column` on, or -1."""
        ids = np.empty(codes.shape, np.int32)
        starts = self._starts[first_column : first_column + codes.shape[1] + 1]
        search(ids.ravel(), codes.ravel().view(np.uint32), self._words, starts, self._slots)
        return ids


@helper
def _home(low: int, start: int, end: int) -> int:
    return start + ((low * 0x61C88647 & 0xFFFFFFFF) * (end - start) >> 32)


@helper
def _probe(low: int, high: int, words: int, start: int, end: int, slots: Any) -> int:
    """Where the id of this code is, or would go."""
    slot = _home(low, start, end)
    while True:
        at = slot * (words + 1)
        if slots[at + words] == 0 or (slots[at] == low and slots[at + words - 1] == high):
            return at + words
        slot = slot + 1 if slot + 1 < end else start


@kernel(interpreted_rate=700_000)
def insert(ids: Any, codes: Any, words: int, start: int, end: int, slots: Any) -> int:
    """Gives the position of a code that was there already, or -1."""
    for i in range(len(ids)):
        low, high = codes[i * words], codes[i * words + words - 1]
        at = _probe(low, high, words, start, end, slots)
        if slots[at]:
            return i
        slots[at - words], slots[at - 1], slots[at] = low, high, ids[i] + 1
    return -1


@kernel(interpreted_rate=700_000)
def search(ids: Any, codes: Any, words: int, starts: Any, slots: Any) -> None:
    width = len(starts) - 1
    for first in range(0, len(ids), 16 * width):
        last = min(first + 16 * width, len(ids))
        # Most codes are in their first slot. With no branch on what is found there, the cache misses overlap.
        for row in range(first, last, width):
            for column in range(width):
                i = row + column
                low, high = codes[i * words], codes[i * words + words - 1]
                at = _home(low, starts[column], starts[column + 1]) * (words + 1)
                ids[i] = slots[at + words] * ((slots[at] == low) & (slots[at + words - 1] == high)) - 1
        for i in range(first, last):
            if ids[i] < 0:
                low, high, column = codes[i * words], codes[i * words + words - 1], i % width
                ids[i] = slots[_probe(low, high, words, starts[column], starts[column + 1], slots)] - 1
