"""What a step is given to make its panel of the report, and what it gives back.

A step stores a result for each *piece*, one of the parts that a source is cut into. A piece is *fresh* if it has a
result for the current files and settings, and *stale* if not. The *funnel* is the report's table of how many rows each
step kept and dropped.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.panels.examples import Examples
from dj_assets.panels.reading import read_frames
from dj_assets.store.records import Result, Table

SHARED_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class PanelContext:
    """One step's stored results, as the report sees them. Some or all of its pieces may be stale."""

    step: PieceStep
    step_context: StepContext
    """What the step has when it computes: the results of the steps before it, the store and the workers."""
    results: Mapping[Piece, Result]
    """The step's own fresh results. A piece that is fresh here is fresh in every step before it."""
    stale_pieces: int
    """How many pieces are missing from `results`."""
    examples: Examples

    @property
    def element_id(self) -> str:
        """The HTML id of the step's panel. No other step has it, so any further ids should start with it."""
        return f"at-{self.step.name}-{self.step.stage}"

    def read_frames(self, table: Table, *columns: str) -> Iterator[tuple[int, pl.DataFrame]]:
        """Return each batch of a stored table as a pair: the index of its first row in the table, and its rows."""
        return read_frames(self.step_context.output, table, *columns)


class Link(NamedTuple):
    """An entry of the page's menu, which leads to an element of a panel."""

    label: str
    element_id: str


class FunnelPart(NamedTuple):
    """A part of a step, such as one of its rules, that has a line of its own in the dataset's funnel."""

    link: Link
    dropped: int
    """How many rows this part dropped."""


@dataclass(frozen=True)
class Panel:
    """One step's part of the page."""

    template: Path
    """A Jinja template. It can import macros from `parts.html`, and use the functions of `wording` as filters."""
    values: Mapping[str, Any]
    """The template's variables. It also gets `dataset`, `stage` and `element_id`."""
    links: Sequence[Link]
    """Its entries in the menu. The template must have an element for each."""
    funnel_parts: Sequence[FunnelPart] = ()
    """If given, these replace the step's one line in the funnel. Together they account for all that it dropped."""
