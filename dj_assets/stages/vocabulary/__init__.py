"""Turns a table's categories, or text, into ids.

The values of each piece are counted, the counts are merged into a vocabulary, and the vocabulary is applied to each
piece. A *frozen* vocabulary or tokenizer is one that was made elsewhere. It is only fetched and applied.
"""
