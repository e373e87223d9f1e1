"""`dj-assets schema` prints the JSON Schema of a recipe."""

from dj_assets.cli.starter import STARTER_FOLDER

SCHEMA = STARTER_FOLDER / "recipe.schema.json"
"""`make reference` writes this file. It is part of the starter, so that editors find it in a new project."""


def schema() -> int:
    print(SCHEMA.read_text(encoding="utf-8"), end="")
    return 0
