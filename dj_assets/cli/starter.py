"""Where the package keeps the starter project: a recipe, its sample data, and the JSON Schema of recipes."""

from pathlib import Path

STARTER_FOLDER = Path(__file__).parent.parent / "starter"
