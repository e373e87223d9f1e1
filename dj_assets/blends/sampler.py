"""A mixture drawn once and for all: each member's rows, as often as it is due, in a seeded order."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from dj_assets.blends.mixture import HELD_OUT, Leaf, Mixture
from dj_assets.columnar.arrays import Array, to_frame
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.recipe import Recipe
from dj_assets.recipe.blend import BlendExport
from dj_assets.rows.schema import PAIR_COLUMNS
from dj_assets.rows.serialize import as_json, with_chat_in_fields

STRATUM = 1 << 14
"""A part of a member is drawn evenly from stretches of this many rows."""
TURNS = pl.List(pl.Struct({"role": pl.String, "content": pl.String}))


def rows_due(mixture: Mixture, split: str, export: BlendExport) -> list[int]:
    if split in HELD_OUT:
        return [leaf.samples for leaf in mixture.leaves]
    if mixture.mode == "blend_epochized" and not export.samples:
        return [leaf.in_an_epoch for leaf in mixture.leaves]
    total = export.samples or sum(leaf.samples for leaf in mixture.leaves)
    exact = [share * total for share in mixture.shares]
    due = list(map(int, exact))
    for number in sorted(range(len(due)), key=lambda at: due[at] - exact[at])[: total - sum(due)]:
        due[number] += 1
    return due


class RowSampler:
    """All splits get the same columns, since readers want one schema. What not every member has goes into `_fields`."""

    def __init__(self, task: TaskContext, steps: Mapping[str, PieceStep], leaves: Sequence[Leaf], seed: int) -> None:
        self._task, self._steps, self._seed = task, steps, seed
        firsts = [next(self._rows(leaf)).clear() for leaf in leaves]
        shared = [name for name in firsts[0].columns if all(name in first.columns for first in firsts)]
        content = [name for name in shared if name == "text" or firsts[0].schema[name].is_nested()]
        as_lists = [first.select(content).with_columns(pl.selectors.array().arr.to_list()) for first in firsts]
        self._content = pl.concat(as_lists, how="vertical_relaxed").schema
        self._are_chats = all(_has_turns(task.context.recipe, leaf.name) for leaf in leaves)

    def shuffled(self, leaves: Sequence[Leaf], due: Sequence[int]) -> Iterator[pl.DataFrame]:
        for chunk in self._task.sort(self._numbered(leaves, due), ["_order"]):
            rows = max(1, int(chunk.height * self._task.compute.batch_bytes // chunk.estimated_size()))
            yield from chunk.drop("_order").iter_slices(rows)

    def _numbered(self, leaves: Sequence[Leaf], due: Sequence[int]) -> Iterator[pl.DataFrame]:
        drawn = 0
        for number, (leaf, count) in enumerate(zip(leaves, due, strict=True)):
            (passes, extra), seen = divmod(count, leaf.samples), 0
            for rows in self._rows(leaf) if count else ():
                copies = passes + self._chosen(number, seen, seen + rows.height, extra, leaf.samples)
                seen, rows, ends = seen + rows.height, self._shaped(leaf, rows), copies.cumsum()
                for start in range(0, ends[-1], step := max(rows.height, 256)):
                    draws = np.arange(start, min(start + step, ends[-1]))
                    order = _scrambled(draws.astype(np.uint64) + np.uint64(drawn), self._seed)
                    yield rows[np.searchsorted(ends, draws, "right")].with_columns(_order=order)
                drawn += int(ends[-1])

    def _chosen(self, member: int, start: int, end: int, count: int, total: int) -> Array:
        """Whether each of these rows is among exactly `count` of the member's `total`."""
        marks = []
        for first in range(start - start % STRATUM, end, STRATUM):
            last = min(first + STRATUM, total)
            ranks = np.random.default_rng([self._seed, member, first]).permutation(last - first)
            marks.append(ranks < last * count // total - first * count // total)
        return np.concatenate(marks)[start % STRATUM :][: end - start].astype(np.int64)

    def _rows(self, leaf: Leaf) -> Iterator[pl.DataFrame]:
        assert leaf.selection is not None
        task, step, is_whole = self._task, self._steps[leaf.name], leaf.selection.runs == leaf.selection.whole
        runs: dict[str, list[range]] = {}
        for run in leaf.selection.runs:
            runs.setdefault(run.shard.rpartition("/")[2], []).append(range(run.start, run.end))
        for piece, result in task.context.results.require_all(step).items():
            shards = {
                s["index"]: runs[name]
                for s in result.facts_as(ShardFacts)["shards"]
                if (name := s["path"].rpartition("/")[2]) in runs
            }
            wanted = []
            for table, spans in shards.items() if not is_whole else ():
                keys = pl.concat([pl.Series(batch["_key"]) for batch in task.read(result.table(table), "_key")])
                wanted += [keys[span.start : span.stop] for span in spans]
            among, splitter = (
                None if is_whole or not shards else pl.concat(wanted).implode(),
                splitter_for(step.recipe, piece),
            )
            for batch in step.batches(task, piece) if shards else ():
                for rows in (to_frame(part) for split, part in splitter.split(batch) if split == leaf.split):
                    if (rows := rows if among is None else rows.filter(pl.col("_key").is_in(among))).height:
                        yield rows

    def _shaped(self, leaf: Leaf, rows: pl.DataFrame) -> pl.DataFrame:
        if "_media" in rows.columns and rows["_media"].bin.size().sum():
            raise leaf.site.error(f'"{leaf.name}" has media, which lines cannot hold. Remove jsonl and parquet.')
        rest = with_chat_in_fields(rows).drop("_key", "_file", "_draw", *self._content, strict=False)
        if set(rest.columns) - {"_fields"}:
            fields = as_json(rest, has_pairs=PAIR_COLUMNS.issubset(rest.columns))
        else:
            fields = rest["_fields"] if rest.width else pl.repeat("{}", rows.height, eager=True)
        return rows.select(
            *(pl.col(name).cast(kind) for name, kind in self._content.items()),
            *([_turns(fields)] if self._are_chats else []),
            _dataset=pl.lit(leaf.name),
            _key="_key",
            _fields=fields,
        )


def _has_turns(recipe: Recipe, name: str) -> bool:
    dataset = recipe.datasets[name]
    is_chat = dataset.source.chat if dataset.source else all(_has_turns(recipe, each) for each in dataset.from_)
    return bool(dataset.stage_config("qa") or is_chat)


def _turns(fields: pl.Series) -> pl.Series:
    """A column has one type, so content that is a list of parts becomes JSON text."""

    def plain(turn: dict[str, Any]) -> dict[str, Any]:
        content = json.dumps(turn["content"]) if isinstance(turn["content"], list) else turn["content"]
        return {"role": turn["role"], "content": content}

    try:
        return fields.str.json_decode(pl.Struct({"messages": TURNS})).struct.field("messages")
    except pl.exceptions.ComputeError:
        return pl.Series("messages", [list(map(plain, json.loads(row)["messages"])) for row in fields], TURNS)


def _scrambled(numbers: Array, seed: int) -> Array:
    """SplitMix64, which gives no two numbers the same result. So the order has no ties."""
    mixed = (numbers + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) ^ np.random.SeedSequence(seed).generate_state(
        1, np.uint64
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    scrambled: Array = mixed ^ mixed >> np.uint64(31)
    return scrambled
