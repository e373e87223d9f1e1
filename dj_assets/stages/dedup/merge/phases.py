"""Runs the phases of the merge, each from its cache."""

import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.merge.cache import Cache, MergeCaches
from dj_assets.stages.dedup.merge.clusters import Clusters
from dj_assets.stages.dedup.merge.duplicate_tables import write_duplicate_tables
from dj_assets.stages.dedup.merge.index import Index
from dj_assets.stages.dedup.merge.index_update import update_index
from dj_assets.stages.dedup.merge.matches import BandRange, find_matches, read_links
from dj_assets.stages.dedup.merge.pieces import SignedPiece, is_small
from dj_assets.stages.dedup.merge.survivors import Survivors
from dj_assets.stages.dedup.numbering import Numbering
from dj_assets.store.records import Result
from dj_assets.store.sorted_files import DamagedFile
from dj_resources.storage import Folder

ALL_BANDS = BandRange.numbered(0, 1)


class MergeInputs(NamedTuple):
    pieces: Sequence[SignedPiece]
    numbering: Numbering
    max_distance: int
    has_against: bool


def merge_in_one_task(task: TaskContext, inputs: MergeInputs, caches: MergeCaches) -> None:
    """Run all three phases. The index and the links of a small dataset are thrown away afterwards."""
    if is_small([piece.signatures for piece in inputs.pieces]):
        with tempfile.TemporaryDirectory() as temporary:
            _run_phases(task, inputs, caches, task.context.storage.folder(temporary))
        return
    try:
        _run_phases(task, inputs, caches, task.output)
    except DamagedFile:  # A later phase has found damage in the index. Other files of it may be damaged too.
        for cache in caches:
            task.output.remove(cache.record)
        _run_phases(task, inputs, caches, task.output)


def _run_phases(task: TaskContext, inputs: MergeInputs, caches: MergeCaches, folder: Folder) -> None:
    index = Index(folder, [caches.segments.update(folder, partial(update_index, task, folder, inputs.pieces))])
    matches = caches.matches.update(folder, partial(find_matches, task, folder, index, ALL_BANDS, inputs.max_distance))
    join_matches(task, inputs, index, [matches], caches.tables, folder)


def join_matches(
    task: TaskContext, inputs: MergeInputs, index: Index, matches: Iterable[Result], cache: Cache, folder: Folder
) -> None:
    """Join the links of all ranges of bands into clusters, and make each piece's duplicates the task's result."""
    clusters = Clusters(task, index.numbers.document_count)
    for documents, originals in index.copies():
        clusters.link_pairs(documents, originals)
    for result in matches:
        for documents, originals in read_links(folder, result):
            clusters.link_pairs(documents, originals)
    survivors = Survivors(task, index, inputs.pieces, inputs.numbering, clusters)
    del clusters

    write_tables = partial(write_duplicate_tables, task, index, inputs.pieces, survivors, inputs.has_against)
    is_cached = folder is task.output
    task.result.tables = (cache.update(folder, write_tables) if is_cached else write_tables(Result())).tables
    task.result.rows = inputs.numbering.own_row_count - sum(table.rows for table in task.result.tables.values())
