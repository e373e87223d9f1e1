"""The output folder as a store of immutable results, which several runs may share.

A *blob* is a file that is named by its content. A *table* is rows in a blob. A *record* names the blobs of one result,
and is itself named by that result's fingerprint. A *note* is any of the store's JSON files, records included.

Every command reads the store, so only `tables` imports Arrow and Polars.
"""
