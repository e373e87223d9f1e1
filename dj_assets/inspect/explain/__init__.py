"""Follows one row from its line in a file to its shard, for `dj-assets explain`."""
