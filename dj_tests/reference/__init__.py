"""Writes docs/reference/recipe.md and the recipe's JSON Schema from the models' docstrings: `make reference`."""
