"""Finds the mistakes in `standardize` and `buckets` that show once the table's columns are known."""

from collections.abc import Iterator

from dj_assets.rows.schema import RowSchema
from dj_assets.settings import KeyPath, RecipeError, unknown_name_message
from dj_assets.stages.vocabulary.config import VocabularyConfig


def find_number_mistakes(config: VocabularyConfig, rows: RowSchema, place: KeyPath) -> Iterator[RecipeError]:
    """`place` leads from the dataset to the vocabulary's settings."""
    if not rows.numeric:
        for setting in ("standardize", "buckets"):
            if getattr(config, setting):
                yield RecipeError("the table has no numbers. List them under source.numeric.", *place, setting)
        return

    standardize = config.standardize
    for name in standardize.columns if standardize else ():
        if name not in rows.numeric:
            yield RecipeError(unknown_name_message("numeric column", name, rows.numeric), *place, "standardize")
    for name in config.buckets if isinstance(config.buckets, dict) else ():
        if name not in rows.numeric:
            yield RecipeError(unknown_name_message("numeric column", name, rows.numeric), *place, "buckets", name)

    asks_for_log = config.log_numeric and "log_numeric" in config.model_fields_set
    if (
        asks_for_log
        and standardize
        and not standardize.log
        and set(standardize.columns or rows.numeric) >= set(rows.numeric)
    ):
        cause = "this is for columns that are not standardized, and all are."
        yield RecipeError(f"{cause} Remove it, and write standardize: {{log: true}}", *place, "log_numeric")


def numbers_named(config: VocabularyConfig, rows: RowSchema) -> list[str]:
    """Return the numeric columns that a vocabulary with these settings, learnt from these rows, has statistics for."""
    standardized = config.standardized_columns(rows.numeric)
    return [name for name in rows.numeric if name in standardized or name in config.buckets_by_column(rows.numeric)]
