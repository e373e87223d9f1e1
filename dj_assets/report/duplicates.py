"""Dedup's clusters: how large they are, and some to look at."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import polars_hash

from dj_assets.columnar.sorting import sorted_chunks
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.report.examples import Example, Examples
from dj_assets.report.reading import frames, fresh
from dj_assets.stages.dedup.step import DedupStep, DedupSummaryStep
from dj_assets.store.records import Table

SHOWN, COPIES_SHOWN = 5, 2
SORT_BYTES = 128 << 20
SIZES = np.array([2, 3, 4, 5, 10, 100, 1000, 10_000, 100_000])
"""Where each row of the table of sizes starts."""


@dataclass
class Cluster:
    copies: int
    home: str
    """The dataset of its survivor."""
    survivor: Example | None = None
    members: list[Example] = field(default_factory=list)


@dataclass
class Duplicates:
    method: str
    sizes: list[tuple[int, int | None, int, int]]
    """The least and the greatest size, how many clusters have such a size, and how many rows they lost."""
    largest: list[Cluster]
    others: list[Cluster]


def read_duplicates(plan: Plan, step: DedupStep, examples: Examples) -> Duplicates | None:
    """None while the merge is stale."""
    merge = step.deps[1]
    if (verdicts := plan.result(merge)) is None:
        return None
    tables = {piece: verdicts.table(piece.name) for piece in plan.sources.pieces(step.name)}
    clusters, copies = np.zeros(len(SIZES), np.int64), np.zeros(len(SIZES), np.int64)
    largest = drawn = pl.DataFrame(schema={"survivor": pl.String, "copies": pl.Int64})
    for chunk in _clusters(plan, step, list(tables.values())):
        rows = np.searchsorted(SIZES, chunk["copies"].to_numpy() + 1, "right") - 1
        np.add.at(clusters, rows, 1)
        np.add.at(copies, rows, chunk["copies"].to_numpy())
        largest = _copied(pl.concat([largest, chunk]).top_k(SHOWN, by=["copies", "survivor"], reverse=[False, True]))
        drawn = _copied(pl.concat([drawn, chunk]).top_k(2 * SHOWN, by=polars_hash.col("survivor").nchash.xxh3_64()))
    first = largest.sort(["copies", "survivor"], descending=[True, False]).rows()
    rest = sorted(row for row in drawn.rows() if row not in first)[:SHOWN]
    shown = {survivor: Cluster(count, survivor.partition("/")[0]) for survivor, count in [*first, *rest]}

    for piece, table in tables.items():
        for _, frame in frames(plan, table):
            wanted = [name for name, cluster in shown.items() if len(cluster.members) < COPIES_SHOWN]
            found = frame.select(_survivor(step), "position").filter(pl.col("survivor").is_in(wanted))
            for name, position in found.group_by("survivor", maintain_order=True).head(COPIES_SHOWN).rows():
                if len(shown[name].members) < COPIES_SHOWN:
                    shown[name].members.append(examples.at(step.upstream, piece, "rows", position))
    for summary in merge.deps:
        assert isinstance(summary, DedupSummaryStep)
        _find_survivors(plan, summary, shown, examples)

    ends = [*(SIZES[1:] - 1).tolist(), None]
    sizes = [row for row in zip(SIZES.tolist(), ends, clusters.tolist(), copies.tolist(), strict=True) if row[2]]
    listed = list(shown.values())
    return Duplicates(step.config.name, sizes, listed[: len(first)], listed[len(first) :])


def _survivor(step: DedupStep) -> pl.Expr:
    """`dataset/key`"""
    home = pl.col("_duplicate_in").fill_null(step.name) if step.config.against else pl.lit(step.name)
    return pl.concat_str(home, "_duplicate_of", separator="/").alias("survivor")


def _clusters(plan: Plan, step: DedupStep, tables: list[Table]) -> Iterator[pl.DataFrame]:
    """Each survivor once, with its number of `copies`."""
    counts = (
        frame.group_by(_survivor(step)).agg(copies=pl.len().cast(pl.Int64))
        for table in tables
        for _, frame in frames(plan, table)
    )
    with tempfile.TemporaryDirectory() as scratch:  # Not the store's, which the reader may have no right to write in.
        for chunk in sorted_chunks(counts, ["survivor"], min(plan.resources.compute.memory, SORT_BYTES), Path(scratch)):
            yield chunk.group_by("survivor").sum()


def _copied(frame: pl.DataFrame) -> pl.DataFrame:
    """A few texts that were picked from a chunk would hold on to all of it."""
    return pl.DataFrame(frame.rows(), frame.schema, orient="row")


def _find_survivors(plan: Plan, summary: PieceStep, shown: dict[str, Cluster], examples: Examples) -> None:
    """Among the signatures, which are in the order of the rows and far smaller."""
    rows = summary.upstream
    wanted = {name.partition("/")[2]: cluster for name, cluster in shown.items() if cluster.home == rows.name}
    for piece, result in fresh(plan, summary).items():
        for start, frame in frames(plan, result.table(), "_key") if wanted else ():
            for row, key in frame.with_row_index().filter(pl.col("_key").is_in(list(wanted))).rows():
                wanted.pop(key).survivor = examples.at(rows, piece, "rows", start + row)
