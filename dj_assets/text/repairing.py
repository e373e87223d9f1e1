"""Repairs texts with ftfy, which is plain Python, and so may run in a worker process."""

from typing import Any

import ftfy
import polars as pl


def repair_each(texts: pl.DataFrame, normalization: Any) -> pl.DataFrame:
    repaired = [ftfy.fix_text(text, normalization=normalization) for text in texts.to_series().to_list()]
    return pl.Series(repaired, dtype=pl.String).to_frame("text")
