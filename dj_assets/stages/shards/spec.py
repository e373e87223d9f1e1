"""A dataset's shard settings, together with what follows from its source.

A *sample* is one entry in a shard. It is usually one row, but can be a *block* of rows, or a packed sequence of tokens.
"""

from dataclasses import dataclass

from dj_assets.recipe import RecipeFile, ShardsConfig
from dj_assets.settings import quoted
from dj_resources.errors import UserError

TABLE_ROWS_PER_SAMPLE = 4096
"""How many rows of a table make a sample, unless `shards.rows_per_sample` says otherwise."""
PACK_NEEDS_TOKENS = 'this needs an array called "tokens". Add a vocabulary.'


@dataclass(frozen=True)
class ShardsSpec:
    recipe_file: RecipeFile
    dataset: str
    config: ShardsConfig
    is_table: bool
    has_ids: bool
    """Whether the keys are the source's own ids. A sample of several rows then lists them."""

    @property
    def rows_per_sample(self) -> int | None:
        """How many rows make a sample, or None if each row is a sample of its own."""
        if self.config.rows_per_sample:
            return self.config.rows_per_sample
        return TABLE_ROWS_PER_SAMPLE if self.is_table else None

    @property
    def joining_setting(self) -> str | None:
        """The name of the setting that joins several rows into one sample, if any does."""
        if self.config.pack:
            return "pack"
        return "rows_per_sample" if self.rows_per_sample else None

    def error(self, message: str, setting: str) -> UserError:
        return self.recipe_file.error(message, "datasets", self.dataset, "shards", setting)

    def check_media(self) -> None:
        """Raise `UserError` if the settings do not fit rows that have media."""
        if self.joining_setting:
            message = "this joins rows, which would lose their media. Remove it, or set source.media: []"
            raise self.error(message, self.joining_setting)

    def check_arrays(self, array_names: list[str]) -> None:
        """Raise `UserError` if the settings do not fit rows with these arrays. The recipe alone cannot tell that."""
        if self.config.pack:
            if "tokens" not in array_names:
                raise self.error(PACK_NEEDS_TOKENS, "pack")
            if len(array_names) > 1:
                cause = f"this packs tokens alone, and the rows have {quoted(array_names)}."
                raise self.error(f"{cause} Set source.arrays: [tokens]", "pack")
        if self.config.rows_per_sample:
            if not array_names:
                raise self.error("text goes one document to a sample. Remove it.", "rows_per_sample")
            for name in array_names:
                if f"{name}_lengths" in array_names:
                    cause = f'a block has a part for the lengths of "{name}".'
                    raise self.error(f'{cause} Leave "{name}_lengths" out of source.arrays.', "rows_per_sample")
