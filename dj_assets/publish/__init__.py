"""Writes a version of a dataset with its card, checks it, and points `<name>.yaml` at it."""
