"""Repairs lines with ftfy, which is plain Python, and so may run in a worker process."""

from typing import Any

import ftfy
import polars as pl


def repair_each(lines: pl.DataFrame, normalization: Any) -> pl.DataFrame:
    """`lines` has each line, and whether an earlier line of its text has a `<`."""
    usual = ftfy.TextFixerConfig(normalization=normalization, explain=False)
    after_tag = usual._replace(unescape_html=False)
    repaired = [ftfy.fix_text(line, after_tag if follows_tag else usual) for line, follows_tag in lines.rows()]
    return pl.Series(repaired, dtype=pl.String).to_frame("line")
