"""Works out what is stale, and computes it. Nothing here knows any one stage.

A source's files are cut into pieces (`pieces`). A step (`step`) has one result for each piece, or one for the whole
dataset. Each result is stored under a fingerprint of everything that it is made from, and a plan (`plan`) looks the
fingerprints up in the store. The runner (`runner`) computes the results that are missing.

The modules that every command loads import neither Arrow nor Polars, which keeps a run with nothing to do fast.
"""
