"""Takes one batch of rows through the passes of a filter step, each of which cleans them or measures one filter."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.image_cache import ImageCache
from dj_assets.fields.editing import to_json
from dj_assets.filters.conversations import ConversationFilter
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.images import ResizeImages
from dj_assets.filters.judge import Judge
from dj_assets.filters.masking import Mask
from dj_assets.filters.media import MediaRule
from dj_assets.media.documents import MediaDocuments
from dj_assets.rows.schema import RowSchema
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.measuring import decide, first_failures, measure
from dj_assets.rules.media_views import BatchMedia
from dj_assets.rules.role_counts import role_uses
from dj_assets.rules.turn_signals import TurnDocuments
from dj_assets.rules.views import RowViews, TableViews
from dj_assets.stages.filter.cleaning import clean
from dj_assets.stages.filter.counts import count_key
from dj_assets.stages.filter.media_cleaning import resize_images
from dj_assets.stages.filter.other_text import has_text_parts
from dj_assets.stages.filter.passes import CleaningPass, Pass
from dj_assets.store.overlays import overlay_of_edits
from dj_assets.text.documents import Documents


class _Failures(NamedTuple):
    """For each row that fails a check, the signal's name, its value and its turn, and where in `docs` its text is."""

    signals: pl.Expr
    values: pl.Series
    turns: pl.Series | None
    docs: Documents
    text_positions: arrays.NumpyArray


def _failures(
    bound_filter: BoundRule, docs: Documents, signals: pl.DataFrame, check: str, positions: arrays.NumpyArray
) -> _Failures:
    """The signal of a turn is named with its role, as in `assistant.chars`."""
    if isinstance(docs, MediaDocuments):
        values, _ = first_failures(bound_filter, signals[positions], check)
        return _Failures(pl.lit(check), values, None, docs, positions)
    if not isinstance(docs, TurnDocuments):
        turns = signals["turn"][positions] if isinstance(bound_filter.rule, ConversationFilter) else None
        return _Failures(pl.lit(check), signals[check][positions], turns, docs, positions)
    values, indexes_in_row = first_failures(bound_filter, signals[positions], check)
    text_positions = np.searchsorted(docs.row_of_text, positions) + indexes_in_row
    texts = docs.texts[text_positions]
    return _Failures(pl.lit(texts["label"] + f".{check}"), values, texts["turn"], docs, text_positions)


class FilteredBatch:
    """A batch on its way through the passes. Dropped rows stay in it, so that every pass's table has all rows."""

    def __init__(
        self, rows: pa.RecordBatch, schema: RowSchema, bound_rules: Sequence[BoundRule], image_cache: ImageCache
    ) -> None:
        rules = [bound_rule.rule for bound_rule in bound_rules]
        self._notes_turns = bool(role_uses(rules))
        self.input_rows = rows
        self.is_kept = np.ones(len(rows), bool)
        self.pass_tables: list[pa.RecordBatch] = []
        """This batch's part of the table of each pass so far."""
        self.edits: dict[int, pa.RecordBatch] = {}
        """How the table of each pass that has just cleaned differs from `input_rows`, by the pass's position."""
        self._rejects: list[pl.DataFrame] = []
        """The rows that each check dropped. The column `_row` has their positions in the batch."""
        self.counts = Counter[str]()
        self.media = BatchMedia(rows, bound_rules[0].compute, rules, image_cache)
        has_masks = any(isinstance(rule, Mask) for rule in rules)
        self._holds_media_apart = arrays.has_content(rows, "_media") and not (
            has_masks and has_text_parts(rows["_media"])
        )
        """Unless a mask reads them, the media stay out of Polars, which copies a large one many times."""
        self._rejected_media: dict[int, pa.Array] = {}
        """The media that are held apart, as they were when their row was dropped, by its position."""
        self._frame = self._to_frame(rows)
        self._uncleaned = self._frame
        self._views = (
            TableViews(self._frame, rows, schema) if schema.is_table else RowViews(self._frame, media=self.media)
        )

    @property
    def rows(self) -> pa.RecordBatch:
        """The rows as they were last cleaned."""
        return self.media.rows

    def _to_frame(self, rows: pa.RecordBatch) -> pl.DataFrame:
        return arrays.to_frame(arrays.with_empty_values(rows, "_media") if self._holds_media_apart else rows)

    def _to_batch(self, frame: pl.DataFrame) -> pa.RecordBatch:
        rows = arrays.to_batch(frame)
        return arrays.with_columns(rows, _media=self.rows["_media"]) if self._holds_media_apart else rows

    def clean(self, cleaning_pass: CleaningPass, stored: pa.RecordBatch | None, has_pairs: bool) -> None:
        if stored is None:
            frame = self._frame
            for cleaner in cleaning_pass.cleaners:
                if isinstance(cleaner.rule, ResizeImages):
                    with cleaner.locate_errors():
                        self.media.rows = resize_images(cleaner.rule, self._to_batch(frame), self.media.reader)
                    frame = self._to_frame(self.rows)
                else:
                    frame = clean(cleaner, frame, has_pairs=has_pairs)
            self.media.rows = self._to_batch(frame)
            self.edits[len(self.pass_tables)] = overlay_of_edits(self.input_rows, self.rows)
        else:
            frame = self._to_frame(stored)
            self.media.rows = stored
        self._frame = frame
        cleaners = [cleaner.rule for cleaner in (*cleaning_pass.earlier_cleaners, *cleaning_pass.cleaners)]
        self._views = RowViews(frame, self._uncleaned, cleaners, self.media)
        self.pass_tables.append(self.rows)

    def filter(self, bound_filter: BoundRule, stored: pa.RecordBatch | None) -> None:
        stored_signals = None if stored is None else arrays.to_frame(stored)
        docs = self._views.documents_for(bound_filter)
        signals = measure(bound_filter, docs, self.is_kept, stored_signals)
        if isinstance(bound_filter.rule, FieldFilter):
            self.counts[count_key("with field", bound_filter.index)] = signals["value"].count()
        if isinstance(bound_filter.rule, MediaRule):
            without_files = self.media.count_rows_without_files(bound_filter.rule)
            self.counts[count_key("without files", bound_filter.index)] = without_files
        for name, passes_check in decide(bound_filter, signals).items():
            positions = np.flatnonzero(self.is_kept & ~passes_check)
            if len(positions):
                self._drop(positions, bound_filter, _failures(bound_filter, docs, signals, name, positions))
        self.pass_tables.append(arrays.to_batch(signals))

    def _drop(self, positions: arrays.NumpyArray, bound_filter: BoundRule, failures: _Failures) -> None:
        self.is_kept[positions] = False
        rejects = self._frame[positions].with_columns(
            _row=positions,
            _reason=pl.lit(bound_filter.rule.name),
            _signal=failures.signals,
            _value=_as_json_values(failures.values),
        )
        if self._notes_turns:
            rejects = rejects.with_columns(_turn=pl.lit(failures.turns).cast(pl.Int64))
        self._rejects.append(rejects)
        if self._holds_media_apart:
            media = self.rows["_media"]
            self._rejected_media |= {position: media.slice(position, 1) for position in positions.tolist()}
        self.counts[count_key("dropped", bound_filter.index)] += len(positions)
        if isinstance(bound_filter.rule, Judge):
            self.counts[count_key("unscored", bound_filter.index)] += int(failures.values.is_nan().sum())
        # A rule that splits words at spaces misjudges scripts without any, such as Chinese. The step warns of that.
        if getattr(bound_filter.rule, "split", None) == "spaces":
            is_unspaced = Documents.of(failures.docs.text.gather(failures.text_positions)).is_unspaced
            self.counts[count_key("unspaced", bound_filter.index)] += int(is_unspaced.sum())

    def count_roles(self, bound_rules: Sequence[BoundRule]) -> None:
        if uses := role_uses(bound_rule.rule for bound_rule in bound_rules):
            self.counts += self._views.count_roles(uses, bound_rules[0].compute)

    def rejects_in_order(self) -> pa.RecordBatch | None:
        if not self._rejects:
            return None
        rejects = arrays.to_batch(pl.concat(self._rejects).sort("_row").drop("_row"))
        if not self._holds_media_apart:
            return rejects
        media = [self._rejected_media[position] for position in sorted(self._rejected_media)]
        return arrays.with_columns(rejects, _media=pa.concat_arrays(media) if len(media) > 1 else media[0])


def filter_batch(
    passes: Sequence[Pass],
    rows: pa.RecordBatch,
    stored_tables: Sequence[pa.RecordBatch | None],
    schema: RowSchema,
    image_cache: ImageCache,
) -> FilteredBatch:
    """`stored_tables` has the same rows of each pass's stored table, or None for a pass that has none."""
    bound_rules = [bound_rule for rule_pass in passes for bound_rule in rule_pass.bound_rules]
    filtered = FilteredBatch(rows, schema, bound_rules, image_cache)
    for rule_pass, stored in zip(passes, stored_tables, strict=True):
        if isinstance(rule_pass, CleaningPass):
            filtered.clean(rule_pass, stored, schema.has_pairs)
        else:
            filtered.filter(rule_pass.filter, stored)
    filtered.count_roles(bound_rules)
    filtered.media.release()
    return filtered


def _as_json_values(values: pl.Series) -> pl.Series:
    """Return each value as JSON text, so that one column can hold signals of any type."""
    if values.dtype.is_numeric() and np.isfinite(values.to_numpy()).all():
        return values.cast(pl.String)
    return to_json(values)
