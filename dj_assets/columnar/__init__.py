"""Helpers for Arrow, NumPy and Polars data that know nothing of recipes or of the store."""
