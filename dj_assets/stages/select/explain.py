"""Tells `dj-assets explain` a row's place in the ranking of its group, and how many of that group are kept."""

import polars as pl

from dj_assets.columnar.arrays import to_frame
from dj_assets.engine.step import PieceStep
from dj_assets.stages.select.config import SelectConfig
from dj_assets.stages.select.summaries import RANK_COLUMNS, with_ranks
from dj_assets.store.tables import read_table
from dj_assets.tracing.event import Event, basic_event
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import row_at


def explain_selection(row: TracedRow, config: SelectConfig, summary_step: PieceStep) -> Event:
    event = basic_event(row)
    output = row.step_context.output
    summaries = row.step_context.results.require_all(summary_step)
    own = row_at(output, summaries[row.piece].table(), row.input.position)
    own_rank = with_ranks(config, own.frame).row(0, named=True)
    if own_rank["rank"] is None:
        event.add_value("value", own.get("value"))
        return event

    comes_before = pl.lit(False)
    for name in reversed(RANK_COLUMNS):
        comes_before = (pl.col(name) < own_rank[name]) | ((pl.col(name) == own_rank[name]) & comes_before)
    place = 1
    group_size = 0
    for result in summaries.values():
        for batch in read_table(output, result.table()):
            group = to_frame(batch).filter(pl.col("group") == own.get("group"))
            group_size += group.height
            place += with_ranks(config, group).filter(comes_before).height

    quota = config.quota(group_size)
    event.fields |= {"value": own.get("value"), "place": place, "of": group_size, "quota": quota}
    subject = f"with {config.by} {own.get('value')}, it" if config.by else "it"
    in_group = f" for {own.get('group')}" if config.per else ""
    event.details.append(f"{subject} is number {place:,} of {group_size:,}{in_group}, and the quota is {quota:,}")
    return event
