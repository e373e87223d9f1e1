"""The ingest stage, which turns source files into rows.

docs/internals/store-format.md lists the columns of each kind of row.

`reading` opens a piece's files with the readers in `dj_assets.io`, `batching` parses their records in batches, `rows`
gives those the columns that later stages expect, and `row_writer` writes the rows and the rejected records in order.
"""
