"""Makes a copy of a set give its items in the order of the original.

That order follows the hashes of texts, which differ in each process. Without this, `[word in text for word in WORDS]`
would have other columns in each worker.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

PLAIN_TYPES = frozenset({str, bytes, int, float})


class ListedSet(NamedTuple):
    is_frozen: bool
    items: list[Any]


def list_set(value: set[Any] | frozenset[Any]) -> ListedSet | None:
    """Return None for a set that has no order, or has objects, which might lead back to it while it is pickled."""
    parts = (part for item in value for part in (item if type(item) is tuple else (item,)))
    if len(value) < 2 or not PLAIN_TYPES.issuperset(map(type, parts)):
        return None
    return ListedSet(isinstance(value, frozenset), list(value))


def restore_set(listed: ListedSet) -> Any:
    restored = (_OrderedFrozenSet if listed.is_frozen else _OrderedSet)(listed.items)
    restored.order = listed.items
    return restored


class _Ordered:
    plain_type: Any
    order: list[Any]

    def __iter__(self) -> Iterator[Any]:
        is_unchanged = self.plain_type.__len__(self) == len(self.order)
        return iter(self.order) if is_unchanged else self.plain_type.__iter__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain set, and has the items as they are now."""
        return self.plain_type, (list(self.plain_type.__iter__(self)),)

    def __repr__(self) -> str:
        items = "{" + ", ".join(map(repr, self)) + "}"
        return items if self.plain_type is set else f"frozenset({items})"


class _OrderedSet(_Ordered, set[Any]):
    plain_type = set


class _OrderedFrozenSet(_Ordered, frozenset[Any]):
    plain_type = frozenset
