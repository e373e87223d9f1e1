from pathlib import Path

from dj_assets.cli.starter import SCHEMA
from dj_tests.reference.operators import with_table
from dj_tests.reference.page import page
from dj_tests.reference.schema import as_text, for_yaml, strict_schema

ROOT = Path(__file__).parents[2]
DATA_JUICER = ROOT / "docs/guides/data-juicer.md"


def generated():
    schema = strict_schema()
    return {
        ROOT / "docs/reference/recipe.md": page(schema),
        DATA_JUICER: with_table(DATA_JUICER.read_text(encoding="utf-8")),
        SCHEMA: as_text(for_yaml(schema)),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
