"""A vocabulary's settings, together with what follows from the rows that they are applied to."""

from dataclasses import dataclass

from dj_assets.recipe import RecipeFile
from dj_assets.rows.schema import RowSchema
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
        """The categorical columns. Text has none."""
        return self.rows.categorical

    @property
    def modulus(self) -> int | None:
        """Criteo's values are taken modulo this number before they are counted. It is None for other rows."""
        if not self.rows.is_criteo:
            return None
        return self.config.modulus or CRITEO_MODULUS

    def error(self, message: str, *place: str) -> UserError:
        """Return an error that names the line of the dataset's `vocabulary`, or of a setting in it."""
        return self.recipe_file.error(message, "datasets", self.dataset, "vocabulary", *place)
