"""Checks the shards that were written, and writes the rows in the other formats that a published version is to have."""
