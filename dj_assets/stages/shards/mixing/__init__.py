"""Fills shards with rows from several pieces of the source, for `shards.mix`. Each of its forms has a folder.

A *stream* is the rows that may share a shard: those of one split, or of one group in it. Both forms take three steps.
The first labels each row with its stream, and stores what its sample needs. The second is unpartitioned, and plans who
writes which rows. The third writes the shards. Like the step that it replaces, that one has a result for each piece, so
the steps after it need not know of the mixing. But only some pieces, the *hosts*, have shards in their results.
"""
