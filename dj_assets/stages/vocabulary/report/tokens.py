"""Counts how tokenized text uses its tokenizer's vocabulary."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.panels.panel import PanelContext
from dj_assets.stages.vocabulary.files import TOKENIZER_FILE, VocabularyFiles
from dj_assets.stages.vocabulary.report.curve import CoverageCurve, CurvePoint
from dj_assets.stages.vocabulary.report.splits import in_recipe_order, read_by_split

TOKENS_SHOWN = 30
CURVE_POINTS = 60
MAX_LENGTH_BITS = 64
"""Rows are counted by the bit length of their number of tokens, which is below this."""


@dataclass
class SplitUsage:
    counts: NumpyArray
    """How often each token id occurs."""
    rows: int = 0
    text_bytes: int = 0

    @property
    def tokens(self) -> int:
        return int(self.counts.sum())

    @property
    def ids_used(self) -> int:
        return int(np.count_nonzero(self.counts))

    def occurrences(self, token_id: int | None) -> int:
        return 0 if token_id is None else int(self.counts[token_id])


class LengthClass(NamedTuple):
    """The rows that have from `least` to `most` tokens, both inclusive."""

    least: int
    most: int
    rows: int


class TokenCount(NamedTuple):
    text: str
    occurrences: int


@dataclass(frozen=True)
class TokenCoverage:
    vocabulary_size: int
    ids_used: int
    unknown_id: int | None
    """The id of the token for unknown text, if the tokenizer has one."""
    splits: dict[str, SplitUsage]
    curve: CoverageCurve | None
    """None if the rows have no tokens at all."""
    length_classes: list[LengthClass]
    commonest: list[TokenCount]
    longest: list[TokenCount]


def count_tokens(context: PanelContext, files: VocabularyFiles) -> TokenCoverage:
    from tokenizers import Tokenizer

    vocabulary_size = files.description()["size"]
    usage_by_split, rows_by_length_bits = _count_usage(context, vocabulary_size)
    counts = np.sum([usage.counts for usage in usage_by_split.values()], axis=0)
    used_ids = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]

    definition = files.read(TOKENIZER_FILE)
    tokenizer = Tokenizer.from_buffer(definition)
    commonest_ids = used_ids.tolist()
    longest_ids = sorted(commonest_ids, key=lambda token_id: -len(tokenizer.id_to_token(token_id) or ""))
    return TokenCoverage(
        vocabulary_size=vocabulary_size,
        ids_used=len(used_ids),
        unknown_id=_unknown_id(tokenizer, definition),
        splits=in_recipe_order(context, usage_by_split),
        curve=_coverage_curve(counts[used_ids]),
        length_classes=_length_classes(rows_by_length_bits),
        commonest=_decode_first(tokenizer, commonest_ids, counts),
        longest=_decode_first(tokenizer, longest_ids, counts),
    )


def _count_usage(context: PanelContext, vocabulary_size: int) -> tuple[dict[str, SplitUsage], NumpyArray]:
    """Return each split's usage, and the number of rows by the bit length of their number of tokens."""
    usage_by_split: dict[str, SplitUsage] = defaultdict(lambda: SplitUsage(np.zeros(vocabulary_size, np.int64)))
    rows_by_length_bits = np.zeros(MAX_LENGTH_BITS, np.int64)
    for split, batch in read_by_split(context, "text", "tokens"):
        offsets, token_ids = arrays.offsets_and_values(batch["tokens"])
        _, length_bits = np.frexp(np.diff(offsets))  # The exponent of an integer is its bit length.
        rows_by_length_bits += np.bincount(length_bits, minlength=MAX_LENGTH_BITS)
        usage = usage_by_split[split]
        usage.counts += np.bincount(token_ids, minlength=vocabulary_size)
        usage.rows += len(batch)
        usage.text_bytes += len(arrays.value_bytes(batch["text"]))
    return usage_by_split, rows_by_length_bits


def _unknown_id(tokenizer: Any, definition: bytes) -> int | None:
    """BPE and WordPiece name their unknown token by its text, and Unigram by its id."""
    model = json.loads(definition)["model"]
    token_id: int | None = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    return token_id


def _coverage_curve(descending_counts: NumpyArray) -> CoverageCurve | None:
    if len(descending_counts) == 0:
        return None
    covered_shares = descending_counts.cumsum() / descending_counts.sum()
    ranks = np.geomspace(1, len(descending_counts), CURVE_POINTS).round().astype(int)
    return CoverageCurve([CurvePoint(rank, float(covered_shares[rank - 1])) for rank in np.unique(ranks).tolist()])


def _length_classes(rows_by_length_bits: NumpyArray) -> list[LengthClass]:
    """Return a class for each bit length, from that of the shortest row to that of the longest."""
    with_rows = np.flatnonzero(rows_by_length_bits).tolist()
    all_bits = range(with_rows[0], with_rows[-1] + 1)
    return [LengthClass(2**bits // 2, 2**bits - 1, int(rows_by_length_bits[bits])) for bits in all_bits]


def _decode_first(tokenizer: Any, token_ids: Sequence[int], counts: NumpyArray) -> list[TokenCount]:
    """Return the text and the count of the first `TOKENS_SHOWN` of these tokens."""
    tokens = []
    for token_id in token_ids[:TOKENS_SHOWN]:
        text = tokenizer.decode([token_id], skip_special_tokens=False)
        tokens.append(TokenCount(text, int(counts[token_id])))
    return tokens
