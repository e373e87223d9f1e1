"""Finds the signal for which a filter most often set rows aside, from a sample of the stored rejects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from dj_assets.stages.filter.counts import FilterFacts, count_key
from dj_assets.store.records import Result
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder

SAMPLE_ROWS = 1000
SAMPLE_PIECES = 4


def commonest_failed_signal(output: Folder, results: Sequence[Result], rule_index: int, rule_name: str) -> str | None:
    """Return the name of the signal. The sample is the rule's first rejects in the pieces where it dropped most."""
    key = count_key("dropped", rule_index)
    most_first = sorted(results, key=lambda result: result.facts_as(FilterFacts).get(key, 0), reverse=True)
    counts = Counter(islice(_failed_signals(output, most_first[:SAMPLE_PIECES], rule_name), SAMPLE_ROWS))
    return max(counts, key=counts.__getitem__, default=None)


def _failed_signals(output: Folder, results: Sequence[Result], rule_name: str) -> Iterator[str]:
    for result in results:
        for batch in read_table(output, result.table("rejects"), "_reason", "_signal"):
            for reason, signal in zip(batch["_reason"].to_pylist(), batch["_signal"].to_pylist(), strict=True):
                if reason == rule_name:
                    yield signal
