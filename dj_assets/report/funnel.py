"""A dataset's funnel: the table of how many rows each step kept, and how many it set aside (`dropped` here).

The counts are stored with the steps' results, so no row is read. They cover only the fresh pieces: the parts of the
source whose results are up to date. A panel is the part of the page that describes one step.
"""

from dataclasses import dataclass, replace

from dj_assets.engine.origins import OriginStep
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.panels.panel import Panel, PanelContext
from dj_assets.panels.reading import fresh_results


@dataclass(frozen=True)
class Level:
    """One line of the funnel."""

    label: str
    kept: int
    dropped: int
    fresh_pieces: int
    stale_pieces: int
    element_id: str | None = None
    """The HTML id of the part of a panel that says more about this line, if there is one."""
    from_datasets: tuple[str, ...] = ()
    """The datasets that these rows are taken from, if any. The page shows them in place of the label."""

    @property
    def rows_in(self) -> int:
        return self.kept + self.dropped


def parent_level(plan: Plan, parent: str, kept_step: PieceStep) -> Level:
    """Return the first level of a dataset that is made from one other, whose rows come from `kept_step`."""
    results = fresh_results(plan, kept_step)
    return Level(
        label=parent,
        kept=sum(result.rows for result in results.values()),
        dropped=0,
        fresh_pieces=len(results),
        stale_pieces=len(plan.pieces(kept_step)) - len(results),
        from_datasets=(parent,),
    )


def step_levels(context: PanelContext, panel: Panel | None) -> list[Level]:
    """Return one level for a step, or one for each part of it if its panel names some."""
    step = context.step
    linked_ids = {link.element_id for link in panel.links} if panel else set()
    step_level = Level(
        label=step.stage,
        kept=sum(result.rows for result in context.results.values()),
        dropped=sum(result.rejected for result in context.results.values()),
        fresh_pieces=len(context.results),
        stale_pieces=context.stale_pieces,
        element_id=context.element_id if context.element_id in linked_ids else None,
        from_datasets=step.dataset.from_ if isinstance(step, OriginStep) else (),
    )
    if panel is None or not panel.funnel_parts:
        return [step_level]

    levels = []
    rows_left = step_level.rows_in
    for link, dropped in panel.funnel_parts:
        rows_left -= dropped
        element_id = link.element_id if link.element_id in linked_ids else None
        levels.append(replace(step_level, label=link.label, kept=rows_left, dropped=dropped, element_id=element_id))
    return levels
