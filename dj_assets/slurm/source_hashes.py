"""Decides which source files the submitter hashes. A login node is no place to read a large dataset.

The submitter's plan reads no file by itself, so a file that no run has hashed counts as stale until a task has.
"""

from collections.abc import Iterable, Sequence

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan

MAX_BYTES_HASHED_HERE = 256_000_000


def hash_small_changes(plan: Plan, names: Iterable[str]) -> None:
    """Hash the new files of each of these datasets if they are few, so that touching a file submits no job."""
    for dataset in _with_sources(plan, names):
        pieces = plan.sources.pieces(dataset)
        plan.sources.load_hashes(pieces, plan.resources.compute, read_files=False)
        hashes = plan.sources.hashes(dataset)
        unhashed = [piece for piece in pieces if not all(span in hashes for span in piece.spans)]
        # A file in some formats is hashed as a whole, for any of its ranges.
        files = {span.file for piece in unhashed for span in piece.spans if span not in hashes}
        if files and sum(file.entry.size for file in files) <= MAX_BYTES_HASHED_HERE:
            partitions = {piece.partition_key for piece in unhashed}
            reload_hashes(plan, dataset, [piece for piece in pieces if piece.partition_key in partitions], True)


def reload_hashes(plan: Plan, dataset: str, pieces: Sequence[Piece], read_files: bool) -> None:
    """Take over the hashes that tasks have stored for these pieces, which make up whole partitions."""
    plan.sources.hashes(dataset).forget(pieces)
    plan.sources.load_hashes(pieces, plan.resources.compute, read_files)


def reload_all_hashes(plan: Plan, names: Iterable[str]) -> None:
    for dataset in _with_sources(plan, names):
        reload_hashes(plan, dataset, plan.sources.pieces(dataset), read_files=False)


def _with_sources(plan: Plan, names: Iterable[str]) -> list[str]:
    datasets = plan.recipe.datasets
    return [name for name in names if name in datasets and datasets[name].source]
