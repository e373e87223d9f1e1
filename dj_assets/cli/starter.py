"""Where the package keeps the projects that `init` writes, each a recipe with sample data, and the recipes' schema."""

from pathlib import Path

STARTER_FOLDER = Path(__file__).parent.parent / "starter"
EXAMPLES_FOLDER = Path(__file__).parent.parent / "examples"
EXAMPLES = ("fineweb", "sft", "llava", "criteo")
"""The worked examples. Each is a folder in `EXAMPLES_FOLDER`."""
SCHEMA = STARTER_FOLDER / "recipe.schema.json"
"""`make reference` writes this file. Every new project gets a copy, so that editors find it."""
