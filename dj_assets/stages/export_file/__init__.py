"""Writes a dataset's kept rows to a path of the user's choice, outside its versions, for `export.file`."""
