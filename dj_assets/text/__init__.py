"""Batches of text as flat arrays of characters, words, lines and n-grams. Filters and dedup are built from these.

Start with `documents.Documents`, which is what a filter is given. Nothing here loops over texts in Python: the work is
done by Polars, NumPy and *kernels*, loops that Numba compiles (see `dj_assets.kernels`). A kernel's hash has 63 bits.
"""
