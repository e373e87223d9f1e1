"""Turns the bytes of a user's file into records, for sources, word lists and evaluation sets alike.

A file goes through these modules in order:

1. `source_stream` decompresses it and converts it to UTF-8, and `detection` tells its format.
2. The format's reader, in `formats`, splits it into records. `records` has the types that readers return.
   `extraction` gets the text out of a web page, a PDF or a Word file.
3. For a source, `json_scan` and `nested_fields` extract the fields that the recipe names. For a word list or an
   evaluation set, `lists` returns the records as Python values.

Nothing here knows of recipes or steps: `options` holds all that a reader is told. Every command imports `detection`,
`field_names`, `format_table` and `source_file`, so those must not import Polars, PyArrow or NumPy.
"""
