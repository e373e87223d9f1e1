"""Writes a dataset's kept rows to a path of the user's choice, for `export.file`."""
