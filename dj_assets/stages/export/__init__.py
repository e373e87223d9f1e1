"""Verifies each piece's shards, and writes its rows in the other formats that a version is to have."""
