"""Decides what each filter is shown of a batch of rows."""

from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.fields.reading import JSON_COLUMNS, read_field
from dj_assets.filters import Rule
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.media import MediaRule
from dj_assets.filters.on_field import aimed_field, text_column_of
from dj_assets.filters.on_role import aimed_roles, joins_turns
from dj_assets.rows.schema import RowSchema, is_within
from dj_assets.rows.turns import has_role, list_turns, numbered_chats, texts_of_roles
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.media_views import BatchMedia
from dj_assets.rules.role_counts import DOCUMENTS_KEY, RoleUse, role_key
from dj_assets.rules.turn_signals import TurnDocuments
from dj_assets.text.documents import Documents
from dj_resources.compute import Compute


class RowViews:
    """The `Documents` that filters measure. Those that read the same text share one, and so the work on that text."""

    def __init__(
        self,
        rows: pl.DataFrame,
        uncleaned: pl.DataFrame | None = None,
        cleaners: Sequence[Rule] = (),
        media: BatchMedia | None = None,
    ) -> None:
        """If `cleaners` have run in this step, `uncleaned` has the rows as they were before.

        Without `media`, those are taken from the rows.
        """
        self._rows = rows
        self._media = media
        self._uncleaned = uncleaned
        self._cleaned_fields = [field for field in map(aimed_field, cleaners) if field]
        self._docs_by_field: dict[str | None, Documents] = {}
        self._docs_by_roles: dict[tuple[tuple[str, ...], bool], TurnDocuments] = {}
        self._turns: pl.DataFrame | None = None

    def documents_for(self, bound_filter: BoundRule) -> Documents:
        """Return the rows with the rule's field as their text, which is empty where a row lacks the field.

        A rule that is aimed at a role gets that role's texts, and one that reads media gets their files.
        """
        rule = bound_filter.rule
        if roles := aimed_roles(rule):
            return self.documents_of_roles(roles, joins_turns(rule), bound_filter.compute)
        if isinstance(rule, FieldFilter) and self._was_cleaned(rule.field):
            return Documents(self._rows)
        field = aimed_field(rule)
        if field not in self._docs_by_field:
            rows = self._rows.with_columns(text=self.values(field).fill_null("")) if field else self._unmasked_rows()
            self._docs_by_field[field] = Documents(rows)
        if isinstance(rule, MediaRule):
            media = self._media or BatchMedia(arrays.to_batch(self._rows), bound_filter.compute)
            return media.documents_for(rule, self._docs_by_field[field].frame)
        return self._docs_by_field[field]

    def documents_of_roles(self, roles: tuple[str, ...], joined: bool, compute: Compute) -> TurnDocuments:
        if (roles, joined) not in self._docs_by_roles:
            texts = texts_of_roles(self._list_turns(compute), roles, joined=joined)
            self._docs_by_roles[roles, joined] = TurnDocuments(self._unmasked_rows(), texts)
        return self._docs_by_roles[roles, joined]

    def count_roles(self, uses: Sequence[RoleUse], compute: Compute) -> Counter[str]:
        """Return how many rows are plain documents, and how many have each role that is used."""
        if not uses:
            return Counter()
        counts = Counter({DOCUMENTS_KEY: self._rows.height - numbered_chats(self._rows).height})
        for role in sorted({role for use in uses for role in use.roles}):
            counts[role_key(role)] = self._list_turns(compute).filter(has_role([role]))["row"].n_unique()
        return counts

    def _list_turns(self, compute: Compute) -> pl.DataFrame:
        if self._turns is None:
            chats = numbered_chats(self._rows)
            self._turns = compute.processes.call_on_rows(list_turns, chats, name="Reading turns")
        return self._turns

    def values(self, field: str) -> pl.Series:
        columns = [name for name in self._rows.columns if name in (field, "_key", *JSON_COLUMNS)]
        return read_field(arrays.to_batch(self._rows.select(columns)), field)

    def _was_cleaned(self, name: str) -> bool:
        return any(is_within(name, field) or is_within(field, name) for field in self._cleaned_fields)

    def _unmasked_rows(self) -> pl.DataFrame:
        """Return the rows with their fields as they were before any mask, so that `field` can still test them."""
        if self._uncleaned is None or "_fields" not in self._rows.columns:
            return self._rows
        return self._rows.with_columns(self._uncleaned["_fields"])


class TableViews(RowViews):
    """The same for a table's rows, which have no text. No cleaner can run on them."""

    def __init__(self, rows: pl.DataFrame, batch: pa.RecordBatch, schema: RowSchema) -> None:
        """`rows` and `batch` hold the same rows."""
        super().__init__(rows)
        self._batch = batch
        self._schema = schema

    def documents_for(self, bound_filter: BoundRule) -> Documents:
        field = text_column_of(bound_filter.rule)
        rows = self._rows.with_columns(text=self.values(field).fill_null("")) if field else self._rows
        return _TableDocuments(rows, self.values)

    def values(self, field: str) -> pl.Series:
        return read_field(self._batch, field, self._schema)


class _TableDocuments(Documents):
    def __init__(self, frame: pl.DataFrame, read_values: Callable[[str], pl.Series]) -> None:
        super().__init__(frame)
        self._read_values = read_values

    def field(self, name: str) -> pl.Series:
        return self._read_values(name)
