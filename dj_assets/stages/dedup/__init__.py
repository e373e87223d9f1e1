"""Drops repeated documents across a whole dataset.

The documents of each piece (a part that the source is cut into) are hashed into signatures. The signatures of all
pieces are compared, and then each piece's duplicates are set aside.
"""
