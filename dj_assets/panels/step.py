"""The hook through which a step adds a panel to the report.

A panel is the step's own part of the page. Every command loads this module, so it must not import Polars or NumPy.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from dj_assets.engine.step import PieceStep

if TYPE_CHECKING:
    from dj_assets.panels.panel import Panel, PanelContext


class PanelStep(PieceStep):
    """A step with a panel of its own. For any other step, the report lists the rows set aside, by reason."""

    @abstractmethod
    def read_panel(self, context: PanelContext) -> Panel | None:
        """Return the panel for the step's up-to-date results, or None if there is nothing to show.

        Import the code that builds the panel inside this method, so that only `dj-assets report` loads it.
        """
