"""Checks each piece's shards, and writes its rows in the other formats that a published version is to have."""
