"""The hook through which a step explains what it did to a row. Every command loads this module, so it stays light."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from dj_assets.engine.step import PieceStep

if TYPE_CHECKING:
    from dj_assets.engine.context import StepContext
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class ExplainingStep(PieceStep):
    """A step that has more to say about a row than that it was kept, or set aside with a reason."""

    @abstractmethod
    def explain_row(self, row: TracedRow) -> Event:
        """Return what the step did to the row. Most steps start from `basic_event(row)`, and add to it.

        Import the code that does this inside the method, so that only `dj-assets explain` loads it.
        """

    def keys_in_sample(self, context: StepContext, key: str) -> list[str]:
        """Return the keys of the rows that it joined into the sample with this key, if that key is no row's."""
        return []
