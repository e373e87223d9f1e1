"""Makes the dedup step's panel, its section of the HTML report.

A cluster is a survivor, which was kept, and its duplicates, which were set aside. The survivor may be in another
dataset, so here it is identified as `dataset/key`.

The panel is made from the tables of the merge step, which compares the signatures (hashes) of all documents. There is a
table for each piece of the source, with each duplicate's position in the piece and its survivor's key.
"""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import polars_hash

from dj_assets.columnar.sorting import sorted_chunks
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import DatasetStep, Step
from dj_assets.panels.examples import Example
from dj_assets.panels.panel import Link, Panel, PanelContext
from dj_assets.stages.dedup.config import DocumentConfig, Image, Semantic
from dj_assets.stages.dedup.facts import UNREADABLE
from dj_assets.stages.dedup.report.differences import describe_differences
from dj_assets.store.records import Table

TEMPLATE = Path(__file__).with_name("panel.html")
CLUSTERS_SHOWN = 5
"""The panel shows this many of the largest clusters, and this many others."""
DUPLICATES_SHOWN = 2
"""How many duplicates are quoted for each cluster that is shown."""
SORT_BYTES = 128 << 20
"""The most memory that sorting the survivors may take."""
SIZE_CLASS_STARTS = (2, 3, 4, 5, 10, 100, 1000, 10_000, 100_000)


class SizeClass(NamedTuple):
    """The clusters that have from `least` to `most` documents, counting the survivor. Both are inclusive."""

    least: int
    most: int | None
    """None for the last class, which has no upper end."""
    clusters: int
    duplicates: int


@dataclass
class Cluster:
    survivor_dataset: str
    survivor_key: str
    duplicates: int
    survivor_example: Example | None = None
    duplicate_examples: list[Example] = field(default_factory=list)


def read_dedup_panel(
    context: PanelContext, config: DocumentConfig, merge: DatasetStep, signing_steps: Sequence[Step]
) -> Panel | None:
    """Return the panel, or None if the merge step has no result for the current files and settings.

    `signing_steps` has the steps that hash the datasets of `against`, and last the one of the dataset itself.
    """
    merged = context.step_context.results.find(merge)
    if merged is None:
        return None
    dataset = context.step.name
    duplicate_tables = {piece: merged.table(piece.name) for piece in context.step_context.sources.pieces(dataset)}
    survivor_id = _survivor_id(dataset, config)

    statistics = _ClusterStatistics()
    for chunk in _count_duplicates(context, duplicate_tables.values(), survivor_id):
        statistics.add(chunk)
    largest, others = statistics.clusters_to_show()

    shown = largest | others
    _request_duplicates(context, duplicate_tables, survivor_id, shown)
    *other_signing_steps, own_signing_step = signing_steps
    _request_survivors(context, own_signing_step, dataset, shown.values())
    for signing_step in other_signing_steps:
        _request_survivors(context, signing_step, signing_step.upstream.name, shown.values())

    values = {
        "method": _describe_method(config),
        "size_classes": statistics.size_classes(),
        "largest_clusters": list(largest.values()),
        "other_clusters": list(others.values()),
        "describe_differences": describe_differences,
        "shows_differences": not isinstance(config, Image | Semantic),
        "unreadable": sum(result.facts_as(dict[str, int]).get(UNREADABLE, 0) for result in context.results.values()),
    }
    return Panel(TEMPLATE, values, [Link(context.step.stage, context.element_id)])


def _describe_method(config: DocumentConfig) -> str:
    """Return a heading such as "exact by url, per dump, keeping the highest score"."""
    parts = [f"{config.name} by {config.field}" if config.field else config.name]
    if config.per:
        parts.append(f"per {' and '.join(config.per)}")
    if config.keep:
        parts.append(f"keeping the {config.keep.direction} {config.keep.field}")
    return ", ".join(parts)


def _survivor_id(dataset: str, config: DocumentConfig) -> pl.Expr:
    """Return an expression for `dataset/key`, over a table of duplicates.

    Such a table has `_duplicate_in`, the survivor's dataset, only if the setting `against` names other datasets.
    """
    survivor_dataset = pl.col("_duplicate_in").fill_null(dataset) if config.against else pl.lit(dataset)
    return pl.concat_str(survivor_dataset, "_duplicate_of", separator="/").alias("survivor")


def _count_duplicates(context: PanelContext, tables: Iterable[Table], survivor_id: pl.Expr) -> Iterator[pl.DataFrame]:
    """Yield each `survivor` once, with its number of `duplicates`, in chunks that fit in memory."""

    def counts_by_batch() -> Iterator[pl.DataFrame]:
        for table in tables:
            for _, frame in context.read_frames(table):
                yield frame.group_by(survivor_id).agg(duplicates=pl.len().cast(pl.Int64))

    memory = min(context.step_context.compute.memory, SORT_BYTES)
    # The store has a scratch folder too, but whoever asks for a report may have no right to write there.
    with tempfile.TemporaryDirectory() as scratch:
        for chunk in sorted_chunks(counts_by_batch(), ["survivor"], memory, Path(scratch)):
            yield chunk.group_by("survivor").sum()


class _ClusterStatistics:
    """Counts clusters by their size, and keeps the largest and a sample, while all of them stream past."""

    def __init__(self) -> None:
        self._clusters = np.zeros(len(SIZE_CLASS_STARTS), np.int64)
        self._duplicates = np.zeros(len(SIZE_CLASS_STARTS), np.int64)
        self._largest = pl.DataFrame(schema={"survivor": pl.String, "duplicates": pl.Int64})
        self._sample = self._largest.clear()

    def add(self, chunk: pl.DataFrame) -> None:
        duplicates = chunk["duplicates"].to_numpy()
        size_classes = np.searchsorted(SIZE_CLASS_STARTS, duplicates + 1, "right") - 1
        np.add.at(self._clusters, size_classes, 1)
        np.add.at(self._duplicates, size_classes, duplicates)

        candidates = pl.concat([self._largest, chunk])
        self._largest = _copy(candidates.top_k(CLUSTERS_SHOWN, by=["duplicates", "survivor"], reverse=[False, True]))
        # The sample is twice as large as what is shown of it, because it may include all of the largest clusters.
        candidates = pl.concat([self._sample, chunk])
        self._sample = _copy(candidates.top_k(2 * CLUSTERS_SHOWN, by=polars_hash.col("survivor").nchash.xxh3_64()))

    def size_classes(self) -> list[SizeClass]:
        """Return the classes that have clusters."""
        ends: list[int | None] = [start - 1 for start in SIZE_CLASS_STARTS[1:]]
        ends.append(None)
        size_classes = map(SizeClass, SIZE_CLASS_STARTS, ends, self._clusters.tolist(), self._duplicates.tolist())
        return [size_class for size_class in size_classes if size_class.clusters]

    def clusters_to_show(self) -> tuple[dict[str, Cluster], dict[str, Cluster]]:
        """Return the largest clusters and some others, each by the id of its survivor."""
        largest = self._largest.sort(["duplicates", "survivor"], descending=[True, False]).rows()
        others = sorted(row for row in self._sample.rows() if row not in largest)
        return _as_clusters(largest), _as_clusters(others[:CLUSTERS_SHOWN])


def _copy(frame: pl.DataFrame) -> pl.DataFrame:
    """Without a copy, the few texts that were picked from a chunk would keep the whole chunk in memory."""
    return pl.DataFrame(frame.rows(), frame.schema, orient="row")


def _as_clusters(rows: Sequence[tuple[str, int]]) -> dict[str, Cluster]:
    clusters = {}
    for survivor, duplicates in rows:
        dataset, _, key = survivor.partition("/")
        clusters[survivor] = Cluster(dataset, key, duplicates)
    return clusters


def _request_duplicates(
    context: PanelContext, tables: Mapping[Piece, Table], survivor_id: pl.Expr, clusters: Mapping[str, Cluster]
) -> None:
    """Give each cluster its first few duplicates as examples. Their positions are in the rows that the step reads."""
    for piece, table in tables.items():
        for _, frame in context.read_frames(table):
            lacking_examples = [survivor for survivor, cluster in clusters.items() if _needs_examples(cluster)]
            similarity = pl.col("_similarity") if "_similarity" in frame.columns else pl.lit(None)
            matches = frame.select(survivor_id, "position", similarity).filter(
                pl.col("survivor").is_in(lacking_examples)
            )
            first_matches = matches.group_by("survivor", maintain_order=True).head(DUPLICATES_SHOWN)
            for survivor, position, value in first_matches.rows():
                cluster = clusters[survivor]
                if _needs_examples(cluster):
                    example = context.examples.request(context.step.upstream, piece, "rows", position, value)
                    cluster.duplicate_examples.append(example)


def _needs_examples(cluster: Cluster) -> bool:
    return len(cluster.duplicate_examples) < DUPLICATES_SHOWN


def _request_survivors(context: PanelContext, signing_step: Step, dataset: str, clusters: Iterable[Cluster]) -> None:
    """Give each cluster its survivor as an example, if that is in `dataset`, whose rows `signing_step` hashed.

    The keys are looked up in the signatures, which are in the order of the rows and far smaller than they are.
    """
    rows_step = signing_step.upstream
    unfound_by_key = {cluster.survivor_key: cluster for cluster in clusters if cluster.survivor_dataset == dataset}
    for piece, result in context.step_context.results.require_all(signing_step).items():
        if not unfound_by_key:
            return
        for start, frame in context.read_frames(result.table(), "_key"):
            matches = frame.with_row_index().filter(pl.col("_key").is_in(list(unfound_by_key)))
            for offset, key in matches.rows():
                cluster = unfound_by_key.pop(key)
                cluster.survivor_example = context.examples.request(rows_step, piece, "rows", start + offset)
