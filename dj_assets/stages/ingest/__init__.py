"""The ingest stage, which turns source files into rows.

docs/internals/store-format.md lists the columns of each kind of row.

A source is cut into pieces. `reading` opens a piece's files with the readers in `dj_assets.io`, `batching` parses their
records in batches, and `rows` gives the records the columns that later stages expect. `row_writer` writes the rows, and
the records that are set aside, in order.
"""
