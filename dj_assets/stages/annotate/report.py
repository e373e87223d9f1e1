"""Makes the annotate step's panel, its section of the HTML report: a histogram of each score that it kept."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from dj_assets.fields.reading import read_member
from dj_assets.panels.histogram import Histogram, sample_of
from dj_assets.panels.panel import Link, Panel, PanelContext

TEMPLATE = Path(__file__).with_name("panel.html")
MAX_CHARTS = 24
"""The most members of one field's objects that get a chart."""
OBJECTS_SAMPLED = 200
"""The members are those of a field's first objects."""


class FieldSummary(NamedTuple):
    name: str
    scorer: str
    charts: list[Histogram]


def read_annotate_panel(context: PanelContext, scorer_names: Mapping[str, str]) -> Panel | None:
    row_count = sum(result.rows for result in context.results.values())
    if row_count == 0:
        return None
    fields = []
    for field, scorer in scorer_names.items():
        members = _member_names(context, field) or [None]
        charts = [_read_chart(context, field, member, row_count) for member in members[:MAX_CHARTS]]
        fields.append(FieldSummary(field, scorer, charts))
    return Panel(TEMPLATE, {"fields": fields, "rows": row_count}, [Link(context.step.stage, context.element_id)])


def _json_values(context: PanelContext, field: str) -> Iterator[pl.Series]:
    for result in context.results.values():
        for _, frame in context.read_frames(result.table(f"values/{field}")):
            yield frame["value"]


def _member_names(context: PanelContext, field: str) -> list[str | None]:
    """Return the members of the field's objects, or none if its values are plain."""
    for values in _json_values(context, field):
        present = values.filter(values != "null").head(OBJECTS_SAMPLED)
        if not present.is_empty():
            objects = present.filter(present.str.starts_with("{"))
            return list(dict.fromkeys(name for text in objects for name in json.loads(text)))
    return []


def _read_chart(context: PanelContext, field: str, member: str | None, row_count: int) -> Histogram:
    def read_values() -> Iterator[pl.Series]:
        for values in _json_values(context, field):
            if member is None:
                yield read_member('{"value":' + values + "}", "value")["value"]
            else:
                yield read_member(values.set(~values.str.starts_with("{"), "{}"), member)["value"]

    chart = Histogram.of_texts(f"{field}.{member}" if member else field, sample_of(read_values(), row_count))
    for values in read_values():
        chart.count(values)
    return chart
