"""The output folder as a store of immutable results, which several runs may share.

A *blob* is a file that is named by its content. A *table* is rows in a blob. A *result* is what a step computed. A
*record* lists the blobs of one result, and is itself named by that result's *fingerprint*, a hash of everything that
the result depends on. A *manifest* repeats the records of one partition. A *note* is any of the store's JSON files,
records included.

Every command reads the store, so only `tables` imports Arrow and Polars.
"""
