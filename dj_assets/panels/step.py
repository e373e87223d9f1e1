"""The hook through which a step adds a panel to the report. Every command loads this module, so it stays light."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from dj_assets.engine.step import PieceStep

if TYPE_CHECKING:
    from dj_assets.panels.panel import Panel, PanelContext


class PanelStep(PieceStep):
    """A step with a panel of its own. For any other step, the report lists the rejected rows by their reason."""

    @abstractmethod
    def read_panel(self, context: PanelContext) -> Panel | None:
        """Return the panel for the step's fresh results, or None if there is nothing to show.

        Import the code that does this inside the method, so that only `dj-assets report` loads it.
        """
