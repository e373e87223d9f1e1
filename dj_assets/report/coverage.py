"""How well a vocabulary fits each split, counted from the encoded rows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_assets.engine.plan import Plan
from dj_assets.engine.splits import splitter_for
from dj_assets.report.reading import fresh
from dj_assets.stages.vocabulary.files import TOKENIZER, VocabularyFiles
from dj_assets.stages.vocabulary.step import VocabularyStep
from dj_assets.store.tables import read_table

BITS = 32
UNKNOWN, MISSING = BITS, BITS + 1
"""A column's cells are counted by the bit length of their id, or as one of these."""
TOKENS_SHOWN = 30
Curve = list[tuple[int, float]]
"""Numbers of ids, each with the share of the data that so many cover."""


@dataclass
class Column:
    name: str
    values: int
    unknown: dict[str, float]
    """By split, as a share of the rows."""
    missing: float | None
    curve: Curve


@dataclass
class Categories:
    rows: dict[str, int]
    columns: list[Column]


@dataclass
class Usage:
    """Of one split."""

    counts: Array
    """By token id."""
    rows: int = 0
    bytes: int = 0


@dataclass
class Tokens:
    size: int
    splits: dict[str, Usage]
    unknown: int | None
    used: int
    curve: Curve
    lengths: list[tuple[int, int, int]]
    """The least and the greatest length in tokens, and how many rows have such a length."""
    commonest: list[tuple[str, int]]
    longest: list[tuple[str, int]]


def read_coverage(plan: Plan, step: VocabularyStep) -> Categories | Tokens | None:
    """None unless some rows are fresh."""
    if not any(result.rows for result in fresh(plan, step).values()):
        return None
    files = VocabularyFiles.of_result(plan.store.output, plan.require_result(step.deps[1]))
    return _categories(plan, step, files.description()["columns"]) if step.spec.columns else _tokens(plan, step, files)


def _by_split(plan: Plan, step: VocabularyStep, *columns: str) -> Iterator[tuple[str, pa.RecordBatch]]:
    for piece, result in fresh(plan, step).items():
        splitter = splitter_for(plan.recipe, piece)
        for batch in read_table(plan.store.output, result.table(), "_file", "_draw", *columns):
            yield from splitter.split(batch)


def _in_recipe_order(step: VocabularyStep, found: dict[str, Any]) -> dict[str, Any]:
    return {split: found[split] for split in step.recipe.splits(step.name) if split in found}


def _categories(plan: Plan, step: VocabularyStep, described: list[dict[str, Any]]) -> Categories:
    width, kinds = len(described), MISSING + 1
    unknown = np.array([column["unknown"] for column in described], np.int32)
    missing = np.array([-2 if column["missing"] is None else column["missing"] for column in described], np.int32)

    def count(item: tuple[str, pa.RecordBatch]) -> tuple[str, Array]:
        ids = arrays.to_numpy(item[1]["sparse"])
        cells = np.frexp(ids)[1]
        cells[ids == unknown], cells[ids == missing] = UNKNOWN, MISSING
        cells += np.arange(width, dtype=cells.dtype) * kinds
        return item[0], np.bincount(cells.ravel(), minlength=width * kinds).reshape(width, kinds)

    counts: dict[str, Array] = defaultdict(lambda: np.zeros((width, kinds), np.int64))
    for split, found in plan.resources.compute.map(count, _by_split(plan, step, "sparse")):
        counts[split] += found
    rows = {split: int(found[0].sum()) for split, found in _in_recipe_order(step, counts).items()}
    shares, columns = np.sum(list(counts.values()), axis=0) / sum(rows.values()), []
    for index, column in enumerate(described):
        bits, covered = max(column["size"] - 1, 0).bit_length(), shares[index].cumsum()
        curve = [(min(2**bit, column["values"]), float(covered[bit])) for bit in range(bits + 1)]
        unknowns = {split: float(counts[split][index, UNKNOWN] / rows[split]) for split in rows}
        absent = None if column["missing"] is None else float(shares[index, MISSING])
        columns.append(Column(column["name"], column["values"], unknowns, absent, curve if column["values"] else []))
    return Categories(rows, columns)


def _tokens(plan: Plan, step: VocabularyStep, files: VocabularyFiles) -> Tokens:
    from tokenizers import Tokenizer

    size, definition = files.description()["size"], files.read(TOKENIZER)
    splits: dict[str, Usage] = defaultdict(lambda: Usage(np.zeros(size, np.int64)))
    by_bits = np.zeros(64, np.int64)
    for split, batch in _by_split(plan, step, "text", "tokens"):
        bounds, ids = arrays.as_lists(batch["tokens"])
        by_bits += np.bincount(np.frexp(np.diff(bounds))[1], minlength=len(by_bits))
        splits[split].counts += np.bincount(ids, minlength=size)
        splits[split].rows += len(batch)
        splits[split].bytes += len(arrays.content(batch["text"]))
    tokenizer, model = Tokenizer.from_buffer(definition), json.loads(definition)["model"]
    unknown = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    counts = np.sum([usage.counts for usage in splits.values()], axis=0)
    used = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    covered = counts[used].cumsum() / max(counts.sum(), 1)
    ranks = np.unique(np.geomspace(1, len(used), 60).round().astype(int)).tolist() if len(used) else []
    longest = sorted(used.tolist(), key=lambda token: -len(tokenizer.id_to_token(token) or ""))
    filled = np.flatnonzero(by_bits).tolist()

    def spelt(tokens: list[int]) -> list[tuple[str, int]]:
        return [(tokenizer.decode([token], False), int(counts[token])) for token in tokens[:TOKENS_SHOWN]]

    return Tokens(
        size,
        _in_recipe_order(step, splits),
        unknown,
        len(used),
        [(rank, float(covered[rank - 1])) for rank in ranks],
        [(2**bits // 2, 2**bits - 1, int(by_bits[bits])) for bits in range(filled[0], filled[-1] + 1)],
        spelt(used.tolist()),
        spelt(longest),
    )
