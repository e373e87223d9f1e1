"""Shuffles a whole dataset into full shards, for `shards.mix: dataset`.

A row's *place* in the shuffle is its stream's id, and then a seeded hash of its key. Each partition sorts its rows by
place into a *run*, and notes their sizes. The plan goes through the sizes of all rows in order, to find where each
shard ends. It gives each host a *share*: the rows from the start of one shard to the start of a later one. A host reads
its share from every run, sorts it and writes it. The shards therefore do not depend on the partitions or the hosts.
"""
