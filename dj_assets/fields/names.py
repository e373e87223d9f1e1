"""The names that a step may give to a field."""

from typing import Annotated

from pydantic import AfterValidator

from dj_assets.settings import RecipeError
from dj_assets.values import Text


def _check_new_field(name: str) -> str:
    if name.startswith("_") and not name.startswith("__dj__"):  # Those are Data-Juicer's fields.
        raise RecipeError("names that start with _ are kept for the columns of dj-assets. Choose another.")
    if "." in name:
        raise RecipeError("a dot would lead into a nested object. Choose a name without one.")
    return str(name)


NewField = Annotated[Text, AfterValidator(_check_new_field)]
"""The name of a field that a step makes."""
