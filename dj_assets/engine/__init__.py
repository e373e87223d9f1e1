"""Listing → pieces → fingerprints → what is stale, and the one runner that computes any step over its pieces.

Nothing here imports Arrow or Polars until there is work to do, which keeps a run with none fast.
"""
