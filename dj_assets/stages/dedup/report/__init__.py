"""The dedup step's panel of the report: how large the clusters of duplicates are, and some of them to look at."""
