"""Standardizes a table's numeric columns, and puts their values in buckets, by statistics of the fitted splits.

Like categories, the numbers of each piece are summarized, and the summaries are merged. The statistics are exact, so
they do not depend on how the rows are cut into pieces and batches. They are published in `vocabulary.json`.
"""
