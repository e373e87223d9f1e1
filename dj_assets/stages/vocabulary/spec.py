"""A vocabulary's settings, together with what follows from the rows that they are applied to."""

from dataclasses import dataclass
from functools import cached_property

from dj_assets.recipe import RecipeFile
from dj_assets.rows.schema import RowSchema, list_array_name
from dj_assets.stages.vocabulary.config import VocabularyConfig
from dj_resources.errors import UserError

CRITEO_MODULUS = 10_000_000
"""The default `modulus` for tables in the format of Criteo's click logs, whose categories are hexadecimal numbers."""


@dataclass(frozen=True)
class VocabularySpec:
    recipe_file: RecipeFile
    dataset: str
    config: VocabularyConfig
    rows: RowSchema
    """The schema of the rows as the source gives them."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The categorical columns, and then the columns of lists. Text has none."""
        return (*self.rows.categorical, *self.rows.categorical_lists)

    @cached_property
    def list_arrays(self) -> dict[int, str]:
        """The name that each column of lists has in the rows, by its index in `columns`."""
        return dict(enumerate(map(list_array_name, self.rows.categorical_lists), start=len(self.rows.categorical)))

    @cached_property
    def standardized(self) -> tuple[str, ...]:
        """The numeric columns that the recipe asks to standardize."""
        return self.config.standardized_columns(self.rows.numeric)

    @property
    def standardizes_log(self) -> bool:
        return self.config.standardize is not None and self.config.standardize.log

    @cached_property
    def buckets(self) -> dict[str, int | tuple[float, ...]]:
        """The number of buckets or the boundaries that the recipe asks for, by numeric column."""
        return self.config.buckets_by_column(self.rows.numeric)

    @cached_property
    def with_quantiles(self) -> tuple[str, ...]:
        """The numeric columns whose boundaries are learnt."""
        return tuple(name for name, setting in self.buckets.items() if isinstance(setting, int))

    @property
    def modulus(self) -> int | None:
        """Criteo's values are taken modulo this number before they are counted. It is None for other rows."""
        if not self.rows.is_criteo:
            return None
        return self.config.modulus or CRITEO_MODULUS

    def error(self, message: str, *place: str) -> UserError:
        """Return an error that names the line of the dataset's `vocabulary`, or of a setting in it."""
        return self.recipe_file.error(message, "datasets", self.dataset, "vocabulary", *place)
