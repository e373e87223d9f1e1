"""Reads the *index*, which holds what the merge needs from the signatures of all pieces, in a few sorted files.

The index is made of *segments*, each for some of the pieces. A segment never changes, but is replaced when it is joined
with others. A piece that has been edited or deleted stays in its segment until then, without its id.

A document's *slot* is its place among the documents of all segments, those that are gone included. Its *number* is its
place among the documents that exist, whose pieces are in the order of their ids. Only slots depend on the history.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.stages.dedup.facts import IndexFacts
from dj_assets.stages.dedup.merge.layout import GONE, Layout, Renumbering
from dj_assets.store.records import Blob, Result
from dj_assets.store.sorted_files import SortedFile
from dj_resources.storage import Folder

Part = Literal["bands", "copies", "keys", "ranks"]
"""The files of a segment. Each has the column `document`, which counts from the segment's first document.

- `bands` has the entries, in the order of `band`.
- `copies` links each `document` to an earlier one of the same piece that it matches, its `original`. Of the documents
  of a piece that have the same band and check, only the first has an entry, so a million copies make one.
- `keys` has each document's `key`.
- `ranks` has the `rank` and `remainder` of the dataset's own documents, if `keep` is set.
"""
PARTS: tuple[Part, ...] = get_args(Part)


@dataclass
class Segment:
    folder: Folder
    layout: Layout
    blobs: dict[Part, Blob]
    """A part without rows has no file."""
    _files: dict[Part, SortedFile] = field(default_factory=dict)

    def file(self, part: Part) -> SortedFile | None:
        if part in self.blobs and part not in self._files:
            self._files[part] = SortedFile(self.folder, self.blobs[part])
        return self._files.get(part)

    def read(self, part: Part) -> Iterator[pa.RecordBatch]:
        if file := self.file(part):
            yield from file.read_range()

    @property
    def live_count(self) -> int:
        """How many of its documents still exist."""
        return sum(count for piece_id, count in self.layout.pieces if piece_id)


def segments_of(folder: Folder, result: Result) -> list[Segment]:
    segments = []
    for number, pieces in enumerate(result.facts_as(IndexFacts).get("segments", ())):
        blobs = {part: blob for part in PARTS if (blob := result.files.get(f"{part} {number}"))}
        segments.append(Segment(folder, Layout(pieces), blobs))
    return segments


def result_of_segments(segments: list[Segment], digest: str) -> Result:
    files: dict[str, Blob] = {}
    for number, segment in enumerate(segments):
        files |= {f"{part} {number}": blob for part, blob in segment.blobs.items()}
    facts = IndexFacts(digest=digest, segments=[list(segment.layout.pieces) for segment in segments])
    return Result(rows=sum(segment.live_count for segment in segments), files=files, facts=facts)


class Index:
    """The segments of one or more results, which together have each piece once."""

    def __init__(self, folder: Folder, results: Iterable[Result]) -> None:
        self.segments = [segment for result in results for segment in segments_of(folder, result)]
        self.slots = Layout([piece for segment in self.segments for piece in segment.layout.pieces])
        self.numbers = Layout(sorted((piece_id, count) for piece_id, count in self.slots.pieces if piece_id))
        sizes = np.array([segment.layout.document_count for segment in self.segments], np.int64)
        self.first_slots = arrays.offsets_from_lengths(sizes)
        """The slot of each segment's first document, and then how many slots there are."""
        self.number_of_slot = Renumbering(self.slots, self.numbers)
        self.slot_of_number = Renumbering(self.numbers, self.slots)

    def copies(self) -> Iterator[tuple[NumpyArray, NumpyArray]]:
        """Yield the numbers of pairs of documents that match, and for which `bands` need not show it."""
        for segment, first_slot in zip(self.segments, self.first_slots, strict=False):
            for batch in segment.read("copies"):
                documents, originals = (arrays.to_numpy(column).astype(np.int64) for column in batch.columns)
                numbers = self.number_of_slot(documents + first_slot)
                original_numbers = numbers + (originals - documents)
                yield numbers[numbers != GONE], original_numbers[numbers != GONE]

    def look_up(self, part: Part, numbers: NumpyArray) -> pa.RecordBatch:
        """Return the row of each of these documents. There must be some, each must have one, and none may repeat."""
        slots = self.slot_of_number(numbers)
        order = np.argsort(slots)
        slots = slots[order]
        cuts = np.searchsorted(slots, self.first_slots)
        batches = []
        for index, segment in enumerate(self.segments):
            documents = slots[cuts[index] : cuts[index + 1]] - self.first_slots[index]
            if len(documents) and (file := segment.file(part)):
                batches += [batch.drop_columns("document") for batch in file.look_up(documents)]
        rows = np.empty_like(order)
        rows[order] = np.arange(len(order))
        return pa.concat_batches(batches).take(arrays.from_numpy(rows))
