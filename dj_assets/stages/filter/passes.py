"""A list of rules as passes over the rows. Each pass's table is stored under what it was made from.

No threshold is a part of that, so after a new threshold the tables are read, and only the deciding is done again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dj_assets.filters import BatchCleaner, BatchFilter
from dj_assets.stages.filter.bound_rule import BoundRule
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result, Table, load_result, save_result
from dj_resources.storage import Folder


@dataclass(frozen=True)
class Pass:
    """Cleaners that follow one another, whose table is the rows; or one filter, whose table is its signals."""

    items: list[BoundRule]
    cleans: bool
    history: list[Any]
    """The identities of the cleaners before it."""

    @property
    def is_partial(self) -> bool:
        """Whether a stored table may lack values that are needed now."""
        rule = self.items[0].rule
        return not self.cleans and isinstance(rule, BatchFilter) and rule.costly

    def load(self, folder: Folder, rows: Table) -> Table | None:
        result = load_result(folder, *self.address(rows))
        return result.table() if result else None

    def save(self, folder: Folder, rows: Table, table: Table) -> None:
        save_result(folder, *self.address(rows), Result(table.rows, tables={"rows": table}))

    def address(self, rows: Table) -> tuple[str, str]:
        own = [item.identity for item in self.items]
        return "cleaned" if self.cleans else "signals", hash_json([rows.digest, self.history, own])


def passes_of(items: Sequence[BoundRule]) -> list[Pass]:
    """A rule that is both a filter and a cleaner measures first."""
    passes: list[Pass] = []
    history: list[Any] = []
    for item in items:
        if isinstance(item.rule, BatchFilter):
            passes.append(Pass([item], False, history))
        if isinstance(item.rule, BatchCleaner):
            if not (passes and passes[-1].cleans):
                passes.append(Pass([], True, history))
            passes[-1].items.append(item)
            history = [*history, item.identity]
    return passes
