"""What the filter step counts for each rule, which is a cleaner or a filter.

The counts are stored with each of the step's results, as its `facts`.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from dj_assets.store.records import Result

FilterFacts = dict[str, int]
"""Counts under the keys that `count_key` gives, and those of `rules/role_counts.py`. A count of zero is left out."""

CountName = Literal["dropped", "unspaced", "unscored", "with field", "without files"]
"""`dropped` counts the rows that a rule dropped, and `unspaced` those of them that are in a script without spaces.
`unscored` counts those that a judge gave no score. `with field` counts the rows that have the field that the rule
reads, and `without files` those that have no media of its kind."""


def count_key(name: CountName, rule_index: int) -> str:
    return f"{name}/{rule_index}"


def total_counts(results: Iterable[Result]) -> Counter[str]:
    totals = Counter[str]()
    for result in results:
        totals.update(result.facts_as(FilterFacts))
    return totals
