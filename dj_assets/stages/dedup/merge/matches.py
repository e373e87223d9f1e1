"""Finds the documents that match by the bands in one range. `index.py` explains the terms.

The result links each document that has a match to the first of its cluster, as far as this range shows the clusters.
The links of the last time are kept, and only the bands of *pending* documents are looked up in the index. Those are the
new documents, and what is left of any cluster that has lost one, since the loss may have split it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dj_assets.columnar import arrays, searching
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.facts import MatchFacts
from dj_assets.stages.dedup.merge.clusters import Clusters
from dj_assets.stages.dedup.merge.entries import Entries, range_start, sort_entries, take_joined
from dj_assets.stages.dedup.merge.index import Index
from dj_assets.stages.dedup.merge.layout import GONE, Layout, Renumbering
from dj_assets.stages.dedup.merge.scratch import allocate, chunk_rows
from dj_assets.store.records import Result
from dj_assets.store.sorted_files import SortedFile, write_sorted_file
from dj_resources.storage import Folder

LINKS_FILE = "links"


class BandRange(NamedTuple):
    """The bands from `low` to `high`, both included."""

    low: int
    high: int

    @classmethod
    def numbered(cls, number: int, range_count: int) -> "BandRange":
        return cls(range_start(number, range_count), range_start(number + 1, range_count) - 1)


def find_matches(
    task: TaskContext, folder: Folder, index: Index, bands: BandRange, max_distance: int, previous: Result
) -> Result:
    """Return the links of one range, in a file in `folder`. `previous` is an earlier result for that range."""
    previous_layout = Layout(previous.facts_as(MatchFacts).get("pieces", []))
    clusters = Clusters(task, index.numbers.document_count)
    is_pending = allocate(task, index.slots.document_count, bool)
    for piece in np.flatnonzero(Renumbering(index.slots, previous_layout).is_gone & ~index.number_of_slot.is_gone):
        is_pending[index.slots.starts[piece] : index.slots.starts[piece + 1]] = True
    for numbers in _restore_links(task, folder, previous, Renumbering(previous_layout, index.numbers), clusters):
        is_pending[index.slot_of_number(numbers)] = True

    files = []
    for segment, first_slot in zip(index.segments, index.first_slots.tolist(), strict=False):
        if file := segment.file("bands"):
            pending = is_pending[first_slot : first_slot + segment.layout.document_count]
            files.append(_BandFile(file, first_slot, pending, int(np.count_nonzero(pending)), segment.live_count))
    for part in _cut_range(bands, [each.file for each in files], chunk_rows(task)):
        task.compute.stop_if_cancelled()
        if candidates := _find_candidates(files, part):
            numbers = index.number_of_slot(candidates.documents)
            clusters.link_matches(candidates.with_documents(numbers)[numbers != GONE], max_distance)

    links = write_sorted_file(folder, clusters.as_batches())
    return Result(files={LINKS_FILE: links} if links else {}, facts=MatchFacts(pieces=list(index.numbers.pieces)))


def read_links(folder: Folder, result: Result) -> Iterator[tuple[NumpyArray, NumpyArray]]:
    """Yield the numbers of some documents that have a match, and of the first document in the cluster of each."""
    if LINKS_FILE in result.files:
        for batch in SortedFile(folder, result.files[LINKS_FILE]).read_range():
            yield arrays.to_numpy(batch["document"]), arrays.to_numpy(batch["original"])


def _restore_links(
    task: TaskContext, folder: Folder, previous: Result, renumber: Renumbering, clusters: Clusters
) -> Iterator[NumpyArray]:
    """Link the earlier clusters that have lost no document. Yield the numbers of the documents left of the others."""
    if not renumber.is_gone.any():
        for documents, originals in read_links(folder, previous):
            clusters.link_pairs(renumber(documents), renumber(originals))
        return

    # Both arrays have an item for each earlier document, which is used if that was the first of its cluster.
    has_lost = allocate(task, renumber.source_count, bool)
    later_documents_left = allocate(task, renumber.source_count)
    for documents, originals in read_links(folder, previous):
        is_gone = renumber(documents) == GONE
        has_lost[originals[is_gone | (renumber(originals) == GONE)]] = True
        np.add.at(later_documents_left, originals[~is_gone], 1)
    for documents, originals in read_links(folder, previous):
        numbers = renumber(documents)
        original_numbers = renumber(originals)
        is_whole = ~has_lost[originals]
        clusters.link_pairs(numbers[is_whole], original_numbers[is_whole])
        # A document that is left alone has nothing to be linked with again.
        needs_links = ~is_whole & (later_documents_left[originals] + (original_numbers != GONE) > 1)
        left = np.concatenate([numbers[needs_links], original_numbers[needs_links]])
        yield left[left != GONE]


class _BandFile(NamedTuple):
    """The entries of one segment."""

    file: SortedFile
    first_slot: int
    is_pending: NumpyArray
    """Has an item for each document of the segment."""
    pending_count: int
    live_count: int

    @property
    def is_all_pending(self) -> bool:
        return self.pending_count == self.live_count

    def with_slots(self, entries: Entries) -> Entries:
        return entries.with_documents(np.add(entries.documents, self.first_slot, dtype=np.int64))


def _cut_range(bands: BandRange, files: list[SortedFile], max_entries: int) -> list[BandRange]:
    """Cut a range into parts in each of which the files have about `max_entries` together."""
    if not files:
        return []
    first_bands = np.concatenate([file.first_keys for file in files])
    block_rows = np.concatenate([file.block_rows for file in files])
    blocks = np.flatnonzero((first_bands > bands.low) & (first_bands <= bands.high))
    blocks = blocks[np.argsort(first_bands[blocks])]
    begins_a_part = np.diff(np.cumsum(block_rows[blocks]) // max_entries, prepend=0) > 0
    lows = sorted({bands.low, *first_bands[blocks[begins_a_part]].tolist()})
    return [BandRange(low, end - 1) for low, end in zip(lows, [*lows[1:], bands.high + 1], strict=True)]


def _find_candidates(files: list[_BandFile], bands: BandRange) -> Entries | None:
    """Return, sorted and with slots as their documents, the entries that share a band with a pending one."""
    parts = []
    pending_bands = []
    partly_pending = []
    for each in files:
        if each.pending_count == 0:
            continue
        for entries in map(Entries.from_batch, each.file.read_range(*bands)):
            if each.is_all_pending:
                parts.append(each.with_slots(entries))
                pending_bands.append(entries.bands)
            else:
                partly_pending.append((each, entries))
                pending_bands.append(entries.bands[each.is_pending[entries.documents]])
    if not pending_bands:
        return None

    if not all(each.is_all_pending for each in files):
        wanted = searching.distinct(np.sort(np.concatenate(pending_bands)))
        for each, entries in partly_pending:
            parts.append(each.with_slots(entries[searching.find_all(entries.bands, wanted)]))
        for each in files:
            if each.pending_count == 0:
                parts += [each.with_slots(Entries.from_batch(batch)) for batch in each.file.look_up(wanted)]
    del pending_bands, partly_pending
    return _with_shared_bands(sort_entries(take_joined(parts)) if len(files) > 1 else take_joined(parts))


def _with_shared_bands(entries: Entries) -> Entries:
    """Return those of some sorted entries whose band another one has too."""
    equals_next = entries.bands[1:] == entries.bands[:-1]
    is_shared = np.zeros(len(entries), bool)
    is_shared[1:] = equals_next
    is_shared[:-1] |= equals_next
    return entries[np.flatnonzero(is_shared)]
