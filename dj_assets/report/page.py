"""Fills the templates. Every value is escaped on its way in, and none goes into a style, a script or an address."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from dj_assets.recipe import RecipeFile
from dj_assets.report import charts, differences, wording
from dj_assets.report.sections import Section


def render(file: RecipeFile, sections: Sequence[Section]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=wording.visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = (wording.number, wording.brief, wording.percent, wording.counted, wording.opening)
    shapes = (charts.bars, charts.curve_points, charts.curve_ticks, charts.ids_for)
    templates.filters |= {function.__name__: function for function in (*words, *shapes)}
    templates.globals["differences"] = differences.differences
    return templates.get_template("page.html").render(file=file, sections=sections, now=datetime.now(UTC))
