"""Decides which rows are duplicates. `rows.py` explains turns, and `cells.py` cells.

Two rows *match* if their cosine reaches the threshold. A row is dropped if it matches an earlier one that is kept, and
the first of those is its survivor. So a chain of rows, each near to the next, does not become one cluster.

A *bucket* is the rows of one group in one cell. All buckets are searched for each row's first match, which is nearly
always kept. Only where it is not are the row's buckets searched again, for the first match that is.
"""

from collections.abc import Iterator
from itertools import pairwise

import faiss
import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.merge.entries import SPREADING_FACTOR, Entries, sorted_chunks
from dj_assets.stages.dedup.merge.scratch import allocate, chunks
from dj_assets.stages.dedup.semantic.cells import CELLS_PER_ROW, NO_CELL, Cells
from dj_assets.stages.dedup.semantic.rows import EmbeddedRows
from dj_assets.stages.dedup.semantic.vectors import squared_lengths

KEPT = np.iinfo(np.int64).max
"""Stands for the survivor of a row that has none. It comes after every turn."""
NO_BUCKET = -1
BLOCK_ROWS = 512
"""A bucket is searched in blocks of this many rows, so that a large one takes no more memory."""
ROWS_PER_CALL = 2048

Block = tuple[int, int, int]
"""Where in `_members` a bucket starts, and where one of its blocks starts and ends."""


def find_survivors(task: TaskContext, rows: EmbeddedRows, threshold: float) -> NumpyArray:
    """Return the turn of each row's survivor, or `KEPT`, by the row's turn."""
    return _Search(task, rows, threshold).run()


class _Search:
    def __init__(self, task: TaskContext, rows: EmbeddedRows, threshold: float) -> None:
        self._task = task
        self._rows = rows
        self._threshold = threshold
        self._survivors = allocate(task, rows.count)
        self._survivors.fill(KEPT)
        self._members = allocate(task, rows.count * CELLS_PER_ROW)
        """The turns in each bucket in order, one bucket after another."""
        self._bucket_starts = allocate(task, rows.count * CELLS_PER_ROW)
        """Where each of a row's buckets starts in `_members`, if it has an earlier row."""
        self._bucket_starts.fill(NO_BUCKET)

    def run(self) -> NumpyArray:
        for turns, matches in self._task.compute.map(self._search_blocks, self._fill_buckets()):
            np.minimum.at(self._survivors, turns, matches)

        survivors = self._survivors
        for chunk in chunks(self._task, self._rows.count):
            matched = np.flatnonzero(survivors[chunk] != KEPT) + chunk.start
            for turn in matched[survivors[survivors[matched]] != KEPT].tolist():
                if survivors[survivors[turn]] != KEPT:
                    survivors[turn] = self._first_kept_match(turn)
        return survivors

    # Making the buckets.

    def _entries(self) -> Iterator[Entries]:
        """Yield an entry for each of each row's cells. Its band is its bucket, and its document is its index."""
        rows = self._rows
        cells = Cells(rows.centres())

        def entries_from(start: int) -> Entries:
            turns = np.arange(start, min(start + ROWS_PER_CALL, rows.count))
            turns = turns[rows.has_vector(turns)]
            cells_of_rows = cells.of(rows.vectors(turns)) if len(turns) else np.empty((0, CELLS_PER_ROW), np.int64)
            buckets = (cells_of_rows ^ rows.groups(turns)[:, None]).view(np.uint64) * SPREADING_FACTOR
            indexes = turns[:, None] * CELLS_PER_ROW + np.arange(CELLS_PER_ROW)
            has_cell = cells_of_rows != NO_CELL
            return Entries(buckets[has_cell], indexes[has_cell], None)

        return self._task.compute.map(entries_from, range(0, rows.count, ROWS_PER_CALL))

    def _fill_buckets(self) -> Iterator[list[Block]]:
        """Fill in `_members` and `_bucket_starts`, and yield the blocks that are to be searched, some at a time."""
        blocks: list[Block] = []
        block_rows = 0
        filled = 0
        for entries in sorted_chunks(self._task, self._entries(), len(self._members), lambda entries: entries):
            if len(entries) == 0:
                continue
            bounds = np.flatnonzero(np.r_[True, entries.bands[1:] != entries.bands[:-1], True]) + filled
            sizes = np.diff(bounds)
            self._members[filled : bounds[-1]] = entries.documents // CELLS_PER_ROW
            self._bucket_starts[entries.documents] = np.repeat(bounds[:-1], sizes)
            self._bucket_starts[entries.documents[bounds[:-1] - filled]] = NO_BUCKET
            filled = bounds[-1]
            for start, end in zip(bounds[:-1][sizes > 1].tolist(), bounds[1:][sizes > 1].tolist(), strict=True):
                for block_start, block_end in pairwise([*range(start, end, BLOCK_ROWS), end]):
                    blocks.append((start, block_start, block_end))
                    block_rows += block_end - start
                    if block_rows >= ROWS_PER_CALL:
                        yield blocks
                        blocks = []
                        block_rows = 0
        if blocks:
            yield blocks

    # Searching them.

    def _search_blocks(self, blocks: list[Block]) -> tuple[NumpyArray, NumpyArray]:
        """Return the turns of the rows in some blocks, and each one's first match in its bucket, or `KEPT`."""
        turns, matches = zip(*map(self._search_block, blocks), strict=True)
        return np.concatenate(turns), np.concatenate(matches)

    def _search_block(self, block: Block) -> tuple[NumpyArray, NumpyArray]:
        bucket_start, block_start, block_end = block
        turns = self._members[block_start:block_end]
        vectors = self._rows.vectors(turns)
        matches = np.full(len(turns), KEPT)
        for start in range(bucket_start, block_end, BLOCK_ROWS):
            # The blocks come in order, so a row that has a match need not be compared with any more.
            unmatched = np.flatnonzero((matches == KEPT) & (turns >= self._rows.first_own_turn))
            if len(unmatched) == 0:
                break
            others = self._members[start : min(start + BLOCK_ROWS, block_end)]
            other_vectors = vectors if start == block_start else self._rows.vectors(others)
            matches[unmatched] = self._first_matches(turns[unmatched], vectors[unmatched], others, other_vectors)
        return turns, matches

    def _first_kept_match(self, turn: int) -> int:
        """Return the first match of a row among the rows that are kept. All earlier ones must have been decided."""
        self._task.compute.stop_if_cancelled()
        turns = np.array([turn])
        vector = self._rows.vectors(turns)
        first_match = KEPT
        for start in self._bucket_starts[turn * CELLS_PER_ROW : (turn + 1) * CELLS_PER_ROW].tolist():
            while start != NO_BUCKET:
                block = self._members[start : start + BLOCK_ROWS]
                too_late = np.flatnonzero(block >= min(turn, first_match))  # The bucket has the row itself.
                others = block[: too_late[0]] if len(too_late) else block
                others = others[self._survivors[others] == KEPT]
                if len(others):
                    [match] = self._first_matches(turns, vector, others, self._rows.vectors(others))
                    first_match = min(first_match, match)
                start = NO_BUCKET if len(too_late) else start + BLOCK_ROWS
        return first_match

    def _first_matches(
        self, turns: NumpyArray, vectors: NumpyArray, others: NumpyArray, other_vectors: NumpyArray
    ) -> NumpyArray:
        """Return for each row the first of the others that is earlier and matches it, or `KEPT`."""
        faiss.omp_set_num_threads(1)
        lengths = squared_lengths(vectors)
        other_lengths = squared_lengths(other_vectors)
        index = faiss.IndexFlatIP(other_vectors.shape[1])
        index.add(other_vectors)
        # Rounding has left the lengths a little unequal, so Faiss is asked for slightly more than is needed.
        least_product = self._threshold * np.sqrt(lengths.min() * other_lengths.min()) - 2
        bounds, products, found = index.range_search(vectors, float(least_product))
        asked = np.repeat(np.arange(len(turns)), np.diff(bounds).astype(np.int64))
        is_match = products >= self._threshold * np.sqrt(lengths[asked] * other_lengths[found])
        is_match &= others[found] < turns[asked]
        matches = np.full(len(turns), KEPT)
        np.minimum.at(matches, asked[is_match], others[found[is_match]])
        return matches
