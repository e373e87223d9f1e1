"""Tells `dj-assets explain` what each cleaner and filter did to one row.

A filter measures *signals*, such as a row's length, and has a *check* on each that the row passes or fails. A row that
fails one is set aside in the table `rejects`, with the rule in `_reason`, the signal in `_signal` and its value in
`_value`. The rules come grouped into *passes*: one filter, or several cleaners in a row.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import to_batch, to_frame
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.images import ResizeImages
from dj_assets.filters.media import NO_PROBLEM, PROBLEM
from dj_assets.filters.on_field import aimed_field
from dj_assets.filters.on_role import aimed_roles, describe_rule
from dj_assets.media.documents import MediaDocuments
from dj_assets.media.files import MediaFile, files_by_row
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.measuring import decide, measure
from dj_assets.rules.media_views import BatchMedia
from dj_assets.rules.turn_signals import TurnDocuments, flatten
from dj_assets.rules.views import RowViews, TableViews
from dj_assets.stages.filter.cleaning import clean
from dj_assets.stages.filter.media_cleaning import resize_images
from dj_assets.stages.filter.passes import CleaningPass, MeasuringPass, Pass
from dj_assets.text.documents import Documents
from dj_assets.tracing.event import Event, basic_event, format_value
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import row_at


class _RuleEvent(NamedTuple):
    """What one rule did, as JSON and as lines of text."""

    fields: dict[str, Any]
    lines: list[str]


def explain_filtering(row: TracedRow, passes: Sequence[Pass]) -> Event:
    event = basic_event(row)
    if not row.kept and row.rejected:
        rule_name = row.rejected.get("_reason")
        signal = row.rejected.get("_signal")
        value = json.loads(row.rejected.get("_value"))
        event.fields |= {"signal": signal, "value": value}
        event.headline = f"set aside by {rule_name}: {signal} is {format_value(value)}"
        if turn := row.rejected.get("_turn"):
            event.fields["turn"] = turn
            event.headline += f", in turn {turn}"
    rule_events = list(_replay_rules(row, passes))
    event.fields["rules"] = [rule_event.fields for rule_event in rule_events]
    event.details += [line for rule_event in rule_events for line in rule_event.lines]
    return event


def _replay_rules(row: TracedRow, passes: Sequence[Pass]) -> Iterator[_RuleEvent]:
    """Go through the rules up to the first that drops the row.

    Cleaners are run again, because the stored rows show only what several of them did together.
    """
    has_pairs = row.step.input_schema(row.piece).has_pairs
    frame = row.input.frame
    for rule_pass in passes:
        if isinstance(rule_pass, CleaningPass):
            for cleaner in rule_pass.cleaners:
                if isinstance(cleaner.rule, ResizeImages):
                    media = BatchMedia(to_batch(frame), cleaner.compute)
                    cleaned = to_frame(resize_images(cleaner.rule, media.rows, media.reader))
                    yield _resizing_event(cleaner, frame, cleaned)
                else:
                    cleaned = clean(cleaner, frame, has_pairs=has_pairs)
                    yield _cleaner_event(cleaner, frame, cleaned)
                frame = cleaned
        else:
            docs = _documents_of(row, rule_pass, frame)
            signals = _signals_of(row, rule_pass, docs)
            checks = decide(rule_pass.filter, signals)
            failed = [name for name, passes_check in checks.items() if not passes_check[0]]
            if isinstance(docs, TurnDocuments):
                yield _turns_event(rule_pass.filter, docs, signals, failed)
            elif isinstance(docs, MediaDocuments):
                if failed or not isinstance(rule_pass.filter.rule, ResizeImages):
                    yield _files_event(rule_pass.filter, docs, signals, failed)
            else:
                yield _filter_event(rule_pass.filter, signals, failed)
            if failed:
                return


def _signals_of(row: TracedRow, measuring_pass: MeasuringPass, docs: Documents) -> pl.DataFrame:
    """Return a filter's stored signals for the row, or measure them again if they have been deleted."""
    output = row.step_context.output
    input_rows = row.step_context.results.require(row.step.upstream, row.piece).table()
    table = measuring_pass.load(output, input_rows)
    stored = row_at(output, table, row.input.position).frame if table else None
    return measure(measuring_pass.filter, docs, is_kept=np.ones(1, bool), stored=stored)


def _documents_of(row: TracedRow, measuring_pass: MeasuringPass, frame: pl.DataFrame) -> Documents:
    cleaners = [cleaner.rule for cleaner in measuring_pass.earlier_cleaners]
    schema = row.step.input_schema(row.piece)
    views = (
        TableViews(frame, to_batch(frame), schema) if schema.is_table else RowViews(frame, row.input.frame, cleaners)
    )
    return views.documents_for(measuring_pass.filter)


def _cleaner_event(cleaner: BoundRule, row: pl.DataFrame, cleaned_row: pl.DataFrame) -> _RuleEvent:
    name = cleaner.rule.name
    before = row["text"][0]
    after = cleaned_row["text"][0]
    is_changed = not row.equals(cleaned_row)
    if before != after:
        change = f"changed it, from {len(before):,} characters to {len(after):,}"
    elif is_changed:
        change = f"changed its {aimed_field(cleaner.rule) or 'other fields'}"
    else:
        change = "no change"
    fields = {"rule": name, "changed": is_changed, "chars": [len(before), len(after)]}
    if roles := aimed_roles(cleaner.rule):
        fields["role"] = roles
    return _RuleEvent(fields, [f"{describe_rule(cleaner.rule)}: {change}"])


def _filter_event(bound_filter: BoundRule, signals: pl.DataFrame, failed: list[str]) -> _RuleEvent:
    rule = bound_filter.rule
    name = rule.name
    field = rule.field if isinstance(rule, FieldFilter) else aimed_field(rule)
    label = f"{name} on {field}" if field else name
    values = signals.fill_nan(None).row(0, named=True)  # JSON has no NaN.
    line = f"{label}: {_describe(values, failed) or 'it passes'}"
    return _RuleEvent({"rule": name, "signals": values, "failed": failed}, [line])


def _turns_event(bound_filter: BoundRule, docs: TurnDocuments, signals: pl.DataFrame, failed: list[str]) -> _RuleEvent:
    """Return the event of a filter that is aimed at a role. It has a line for each text that was measured."""
    rule = bound_filter.rule
    turn_signals, _ = flatten(signals)
    checks = decide(bound_filter, turn_signals)
    turns = []
    lines = []
    for index, (number, label) in enumerate(docs.texts.select("turn", "label").iter_rows()):
        values = turn_signals.fill_nan(None).row(index, named=True)
        turn_failed = [name for name, passes_check in checks.items() if not passes_check[index]]
        turns.append({"turn": number, "role": label, "signals": values, "failed": turn_failed})
        place = "joined" if number is None else f"turn {number}"
        lines.append(f"{rule.name} on {label}, {place}: {_describe(values, turn_failed)}")
    all_values = turn_signals.fill_nan(None).to_dict(as_series=False)
    fields = {"rule": rule.name, "role": aimed_roles(rule), "signals": all_values, "failed": failed, "turns": turns}
    return _RuleEvent(fields, lines or [f"{describe_rule(rule)}: the row has no such text, so it passes"])


def _resizing_event(cleaner: BoundRule, row: pl.DataFrame, cleaned_row: pl.DataFrame) -> _RuleEvent:
    from dj_assets.media.image_header import upright_size

    def describe(file: MediaFile) -> str:
        width, height = upright_size(file)
        return f"{file.name}, {width:,} × {height:,} in {len(file.content):,} bytes"

    name = cleaner.rule.name
    [files], [new_files] = (files_by_row(to_batch(each), "image") for each in (row, cleaned_row))
    lines = [
        f"{name}: changed {describe(old)}, to {describe(new)}"
        for old, new in zip(files, new_files, strict=True)
        if old != new
    ]
    return _RuleEvent({"rule": name, "changed": bool(lines)}, lines or [f"{name}: no change"])


def _files_event(bound_filter: BoundRule, docs: MediaDocuments, signals: pl.DataFrame, failed: list[str]) -> _RuleEvent:
    """Return the event of a filter of media. It has a line for each file."""
    name = bound_filter.rule.name
    file_signals, _ = flatten(signals)
    checks = decide(bound_filter, file_signals)
    files = []
    lines = []
    for index, (file, values) in enumerate(zip(docs.files, file_signals.iter_rows(named=True), strict=True)):
        file_failed = [check for check, passes_check in checks.items() if not passes_check[index]]
        files.append({"part": file.name, "signals": values, "failed": file_failed})
        label = f"{name} on {file.name}" if file.name else name
        if values[PROBLEM] == NO_PROBLEM:
            measured = {signal: value for signal, value in values.items() if signal != PROBLEM}
            lines.append(f"{label}: {_describe(measured, file_failed) or 'it can be read'}")
        else:
            lines.append(f"{label}: {values[PROBLEM]} (fails)")
    fields = {"rule": name, "signals": file_signals.to_dict(as_series=False), "failed": failed, "files": files}
    return _RuleEvent(fields, lines or [f"{name}: the row has no such file, so it passes"])


def _describe(values: dict[str, Any], failed: list[str]) -> str:
    descriptions = []
    for signal, value in values.items():
        if value is None and signal not in failed:  # Such as the turn that has a problem, where none has.
            continue
        mark = " (fails)" if signal in failed else ""
        descriptions.append(f"{signal} {format_value(value)}{mark}")
    return ", ".join(descriptions)
