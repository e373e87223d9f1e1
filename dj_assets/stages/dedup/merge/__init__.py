"""The merge of exact, near and simhash, which finds the duplicates from the signatures of all pieces.

It has three phases, which one step runs in turn, or which `spread_merges` gives to three steps:

1. `index_update` sorts the bands of the pieces that are new into the *index*, which `index` reads.
2. `matches` looks those bands up in the index, and links the documents that match.
3. `survivors` joins the links into clusters, and `duplicate_tables` lists each piece's duplicates.

Each phase starts from what it made the last time, which `cache` keeps.
"""
