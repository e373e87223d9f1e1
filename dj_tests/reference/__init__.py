"""Writes docs/reference.md and the recipe's JSON Schema, from the models and their docstrings: `make reference`."""
