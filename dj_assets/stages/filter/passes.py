"""Groups a dataset's rules, its cleaners and filters, into passes.

A pass makes one table from the rows of a piece (a part that the source is cut into), and that table is stored. A
cleaning pass makes the cleaned rows, and a measuring pass makes one filter's measurements, which are called signals.
Either table has a row for every input row, also for those that an earlier filter drops.

A threshold, such as `min_chars`, only decides which signals are good enough, and affects no table. So after a threshold
changes, the tables are read back and only the deciding is done again.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from dj_assets.filters import BatchCleaner, BatchFilter
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result, Table, load_result, save_result
from dj_resources.storage import Folder


@dataclass(frozen=True)
class _StoredPass(ABC):
    record_folder: ClassVar[str]
    """The name of the folder, among the stored results, in which the tables of such passes are recorded."""

    earlier_cleaners: list[BoundRule]
    """The cleaners of all earlier passes, which shape the text that this one sees."""

    @property
    @abstractmethod
    def bound_rules(self) -> list[BoundRule]:
        """The rules that it runs."""

    def address(self, input_rows: Table) -> tuple[str, str]:
        """Return the folder and the hash under which its table for these rows is stored."""
        inputs = [input_rows.digest, _identities(self.earlier_cleaners), _identities(self.bound_rules)]
        return self.record_folder, hash_json(inputs)

    def load(self, output: Folder, input_rows: Table) -> Table | None:
        """Return its stored table for these rows, or None if there is none."""
        result = load_result(output, *self.address(input_rows))
        return result.table() if result else None

    def save(self, output: Folder, input_rows: Table, table: Table) -> None:
        save_result(output, *self.address(input_rows), Result(table.rows, tables={"rows": table}))


def _identities(bound_rules: Sequence[BoundRule]) -> list[Any]:
    return [bound_rule.identity for bound_rule in bound_rules]


@dataclass(frozen=True)
class CleaningPass(_StoredPass):
    """Runs cleaners that follow one another in the recipe."""

    record_folder = "cleaned"

    cleaners: list[BoundRule]

    @property
    def bound_rules(self) -> list[BoundRule]:
        return self.cleaners


@dataclass(frozen=True)
class MeasuringPass(_StoredPass):
    """Measures the signals of one filter."""

    record_folder = "signals"

    filter: BoundRule

    @property
    def bound_rules(self) -> list[BoundRule]:
        return [self.filter]


Pass = CleaningPass | MeasuringPass


def group_into_passes(bound_rules: Sequence[BoundRule]) -> list[Pass]:
    """Return the passes in order. A rule that is both a filter and a cleaner measures first, and then cleans."""
    passes: list[Pass] = []
    cleaners_so_far: list[BoundRule] = []
    for bound_rule in bound_rules:
        if isinstance(bound_rule.rule, BatchFilter):
            passes.append(MeasuringPass(list(cleaners_so_far), bound_rule))
        if isinstance(bound_rule.rule, BatchCleaner):
            if passes and isinstance(passes[-1], CleaningPass):
                passes[-1].cleaners.append(bound_rule)
            else:
                passes.append(CleaningPass(list(cleaners_so_far), [bound_rule]))
            cleaners_so_far.append(bound_rule)
    return passes
