"""`dj-assets schema` prints the JSON Schema of a recipe."""

from dj_assets.cli.starter import SCHEMA


def schema() -> int:
    print(SCHEMA.read_text(encoding="utf-8"), end="")
    return 0
