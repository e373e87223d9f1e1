"""`dedup: semantic`, which compares the embeddings of texts or images.

`embedding` gives each row a vector. `merge` reads those of all pieces, and lists the duplicates that `search` finds.
The search compares only rows that share one of the `cells` that it cuts the space into.
"""
