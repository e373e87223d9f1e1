"""Calls a user's rule that is a class on one batch. It may run in a worker process."""

import polars as pl

from dj_assets.filters import BatchCleaner, BatchFilter
from dj_assets.text.documents import Documents


def rewrite_batch(cleaner: BatchCleaner, texts: pl.DataFrame) -> pl.DataFrame:
    return cleaner.rewrite(texts.to_series()).to_frame()


def measure_batch(prepared_filter: BatchFilter, rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(dict(prepared_filter.signals(Documents(rows))))
