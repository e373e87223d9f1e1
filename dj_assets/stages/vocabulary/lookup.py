"""Looks up the ids of categorical values, in a hash table for each column. A join would build one for every batch.

A value is looked up by its *code*, a number of one or two 32-bit words. The tables use open addressing, and lie end to
end in the array `slots`. A *slot* holds a code's words and then its id plus one, side by side so that a lookup costs a
single cache miss. An empty slot is all zeros. For a code of one word, `low` and `high` are both that word.

A function marked `@kernel` is compiled with Numba when there is enough work for that to pay.
"""

import tempfile

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray, offsets_from_lengths
from dj_assets.engine.task import TaskContext
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import non_negative, prefetch
from dj_assets.rows.schema import WHOLE_NUMBER_WITH_FRACTION
from dj_assets.stages.vocabulary import criteo_kernels
from dj_assets.stages.vocabulary.categories import CriteoCodec, StringCodec, codec_for
from dj_assets.stages.vocabulary.columns import read_blocks, read_lines, split_lines
from dj_assets.stages.vocabulary.description import ColumnDescription
from dj_assets.stages.vocabulary.files import VocabularyFiles
from dj_resources.errors import UserError

SLOTS_PER_VALUE = 1.6
"""This leaves over a third of a table's slots empty, which keeps searches short."""
SPARE_SLOTS_PER_VALUE = 4
MAX_SPARE_SLOTS = 1 << 14
"""A small table gets spare slots, which cost it little memory and make collisions rare."""
FIBONACCI_FACTOR = 0x61C88647
"""Multiplying by this spreads 32-bit numbers evenly."""
PREFETCH_DISTANCE = 64
"""The slot at which a search begins is fetched at least this many codes ahead, so that the cache misses overlap."""


class IdLookup:
    """The hash tables of one vocabulary. If they need more than `memory` bytes, they are in a mapped file."""

    def __init__(self, task: TaskContext, files: VocabularyFiles, memory: int) -> None:
        description = files.categorical_description()
        columns = description["columns"]
        self._files = files
        self._codec = codec_for(description["modulus"])

        self._aliases = [self._read_aliases(column) for column in columns]
        sizes = np.array([column["size"] for column in columns]) + [len(aliases) for aliases in self._aliases]
        spare_slots = np.minimum(SPARE_SLOTS_PER_VALUE * sizes, MAX_SPARE_SLOTS)
        self._table_starts = offsets_from_lengths((SLOTS_PER_VALUE * sizes + spare_slots + 1).astype(np.int64))
        """The first slot of each column's table, and then the number of slots."""
        slot_count = int(self._table_starts[-1])
        self._slots = _allocate_words(task, slot_count * (self._codec.code_words + 1), memory)
        task.compute.run_subtasks(lambda index: self._load_column(index, columns[index]), range(len(columns)))

    def _read_aliases(self, column: ColumnDescription) -> pl.DataFrame:
        """Return the `line` "7" with the `id` of "7.0", for each such line. Ingest reads the number 7.0 as 7."""
        found = [pl.DataFrame(schema={"id": pl.UInt32, "line": pl.String})]
        if isinstance(self._codec, StringCodec):
            lines_read = 0
            for lines in read_lines(self._files, column["file"]):
                whole_numbers = lines.str.extract(WHOLE_NUMBER_WITH_FRACTION).to_frame("line")
                found.append(whole_numbers.with_row_index("id", lines_read).drop_nulls())
                lines_read += len(lines)
        return pl.concat(found).unique("line", keep="first", maintain_order=True)

    def _load_column(self, index: int, column: ColumnDescription) -> None:
        start, end = self._table_starts[index : index + 2].tolist()
        lines_read = 0
        for block in read_blocks(self._files, column["file"]):
            codes = self.codes_of_lines(block)
            ids = np.arange(lines_read, lines_read + len(codes), dtype=np.int32)
            lines_read += len(codes)
            # In a vocabulary that has grown, the ids for unknown and missing values have lines too.
            is_value = ids != column["unknown"]
            if column["missing"] is not None:
                is_value &= ids != column["missing"]
            if not is_value.all():
                ids = ids[is_value]
                codes = codes.filter(is_value)
            if codes.has_nulls():
                bad_index = codes.is_null().arg_max()
            else:
                words = codes.to_numpy().view(np.uint32)
                bad_index = _insert(ids, words, self._codec.code_words, start, end, self._slots)
            if bad_index != -1:
                message = "this value is unreadable, or cannot be told from an earlier one."
                raise UserError(f"{column['file']}:{ids[bad_index] + 1}: {message}")

        aliases = self._aliases[index]
        if len(aliases):
            codes = self._codec.lines_to_codes(aliases["line"])
            is_free = self.find_in_column(codes.to_numpy(), index) < 0
            ids = aliases["id"].to_numpy().astype(np.int32)[is_free]
            _insert(ids, codes.to_numpy()[is_free].view(np.uint32), self._codec.code_words, start, end, self._slots)

    def codes_of_lines(self, block: bytes) -> pl.Series:
        """Return the code of each line in a block, or null for a line that is not a value."""
        if isinstance(self._codec, CriteoCodec):
            codes = np.empty(len(block) // 2, np.uint32)
            count = criteo_kernels.read_lines(np.frombuffer(block, np.uint8), codes)
            if count >= 0:
                return pl.Series(codes[:count])
        return self._codec.lines_to_codes(split_lines(block))

    def find(self, codes: NumpyArray) -> NumpyArray:
        """Return each code's id, or -1 if absent. `codes` is a matrix for the vocabulary's first columns."""
        return self._find(codes, self._table_starts[: codes.shape[1] + 1])

    def find_in_column(self, codes: NumpyArray, index: int) -> NumpyArray:
        """Like `find`, for a vector of codes that are all from the column at `index`."""
        return self._find(codes, self._table_starts[index : index + 2])

    def _find(self, codes: NumpyArray, table_starts: NumpyArray) -> NumpyArray:
        ids = np.empty(codes.shape, np.int32)
        _search(ids.ravel(), codes.ravel().view(np.uint32), self._codec.code_words, table_starts, self._slots)
        return ids


def _allocate_words(task: TaskContext, count: int, memory: int) -> NumpyArray:
    """Return `count` zeros of 32 bits, in a mapped file if they need more than `memory` bytes."""
    if count * np.dtype(np.uint32).itemsize <= memory:
        return np.zeros(count, np.uint32)
    with tempfile.TemporaryFile(dir=task.output.scratch()) as file:
        return np.asarray(np.memmap(file, np.uint32, "w+", shape=count))


@kernel_helper
def _first_slot(low: int, start: int, end: int) -> int:
    """Return the slot at which the search for a code begins, in the table that has the slots `start:end`."""
    hashed = (low * FIBONACCI_FACTOR) & 0xFFFFFFFF
    return start + ((hashed * (end - start)) >> 32)


@kernel_helper
def _probe(low: int, high: int, code_words: int, start: int, end: int, slots: NumpyArray) -> int:
    """Return the index in `slots` at which the id of a code is, or would go."""
    slot = _first_slot(low, start, end)
    while True:
        code_index = non_negative(slot * (code_words + 1))
        id_index = non_negative(code_index + code_words)
        if (slots[code_index] == low and slots[non_negative(id_index - 1)] == high) or slots[id_index] == 0:
            return id_index
        slot = slot + 1 if slot + 1 < end else start


@kernel(interpreted_rate=700_000)
def _insert(ids: NumpyArray, words: NumpyArray, code_words: int, start: int, end: int, slots: NumpyArray) -> int:
    """Add codes, given as their words, to one table. Return the index of the first repeated code, or -1 if none is."""
    for index in range(len(ids)):
        later_low = words[min(index + PREFETCH_DISTANCE, len(ids) - 1) * code_words]
        prefetch(slots, _first_slot(later_low, start, end) * (code_words + 1))
        low = words[index * code_words]
        high = words[index * code_words + code_words - 1]
        id_index = _probe(low, high, code_words, start, end, slots)
        if slots[id_index] != 0:
            return index
        slots[id_index - code_words] = low
        slots[id_index - 1] = high
        slots[id_index] = ids[index] + 1
    return -1


@kernel_helper
def _search_rows(
    ids: NumpyArray, words: NumpyArray, code_words: int, table_starts: NumpyArray, slots: NumpyArray
) -> None:
    column_count = len(table_starts) - 1
    rows_ahead = PREFETCH_DISTANCE // column_count + 1
    for row_start in range(0, len(ids), column_count):
        later_row_start = min(row_start + rows_ahead * column_count, len(ids) - column_count)
        for column in range(column_count):
            start = table_starts[column]
            end = table_starts[column + 1]
            later_low = words[non_negative((later_row_start + column) * code_words)]
            prefetch(slots, _first_slot(later_low, start, end) * (code_words + 1))
            index = non_negative(row_start + column)
            low = words[non_negative(index * code_words)]
            high = words[non_negative(index * code_words + code_words - 1)]
            ids[index] = slots[_probe(low, high, code_words, start, end, slots)] - 1


@kernel(interpreted_rate=700_000)
def _search(ids: NumpyArray, words: NumpyArray, code_words: int, table_starts: NumpyArray, slots: NumpyArray) -> None:
    """Write each code's id, or -1, to `ids`. The codes are given as their words, row by row."""
    # With the number of words as a constant, each of these is compiled to a much shorter loop.
    if code_words == 1:
        _search_rows(ids, words, 1, table_starts, slots)
    else:
        _search_rows(ids, words, 2, table_starts, slots)
