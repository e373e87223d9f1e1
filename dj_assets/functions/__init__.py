"""Checks and calls a user's own function or class, for the stages `map` and `annotate`."""
