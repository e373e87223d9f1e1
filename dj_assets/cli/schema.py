"""`dj-assets schema`"""

from dj_assets.cli.init import STARTER

SCHEMA = STARTER / "recipe.schema.json"
"""`make reference` writes it. It lies in the starter, so that a new project has it for editors."""


def schema() -> int:
    print(SCHEMA.read_text(encoding="utf-8"), end="")
    return 0
