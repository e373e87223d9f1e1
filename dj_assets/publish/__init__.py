"""Writes a version of a dataset, which is a folder that never changes, checks it, and points `<name>.yaml` at it."""
