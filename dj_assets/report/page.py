"""Fills the templates. Every value is escaped on its way in, and none goes into a style, a script or a URL.

The one exception is the base64 of a thumbnail, which is a `data:` URL.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from dj_assets.panels import wording
from dj_assets.panels.panel import SHARED_TEMPLATES
from dj_assets.recipe import RecipeFile
from dj_assets.report.sections import Section, StepPanel

PAGE_TEMPLATES = Path(__file__).with_name("templates")


def render_page(recipe_file: RecipeFile, sections: Sequence[Section]) -> str:
    page = _environment(PAGE_TEMPLATES).get_template("page.html")
    return page.render(recipe_file=recipe_file, sections=sections, now=datetime.now(UTC), render_panel=_render_panel)


def _render_panel(dataset: str, step_panel: StepPanel) -> Markup:
    stage, element_id, panel = step_panel
    template = _environment(panel.template.parent).get_template(panel.template.name)
    return Markup(template.render(panel.values, dataset=dataset, stage=stage, element_id=element_id))


@cache
def _environment(folder: Path) -> jinja2.Environment:
    """Return the Jinja environment for the templates in a folder. They can import one another and the shared ones."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, SHARED_TEMPLATES]),
        autoescape=True,
        finalize=wording.escape_invisible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= wording.JINJA_FILTERS
    return environment
