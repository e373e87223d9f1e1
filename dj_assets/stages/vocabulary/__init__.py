"""Turns a table's categories, or text, into ids.

The values of each piece (a part that the source is cut into) are counted, the counts are merged into a vocabulary, and
the vocabulary is applied to each piece. Such a vocabulary is *fitted*. A *frozen* vocabulary or tokenizer is one that
was made elsewhere, and is only fetched and applied.
"""
