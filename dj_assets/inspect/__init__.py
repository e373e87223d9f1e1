"""Reads what a run has stored, for `dj-assets show`, `explain` and `verify`. Nothing here writes."""
