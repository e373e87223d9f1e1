"""Follows one row from its line in a file to its shard, for `dj-assets explain`.

Nothing here knows any one stage: a stage says what it did to the row through `dj_assets.tracing`.
"""
