"""Combines neighbouring pieces into well-filled shards, for `shards.mix: neighbours`.

Each stream is cut into *bundles* of consecutive pieces. A bundle's first piece hosts its shards, all of which are full
but the last. A change to a piece rewrites only its own bundles, and now and then their neighbours.
"""
