"""Drops repeated documents across a whole dataset.

Each piece's documents are hashed into signatures, the signatures of all pieces are compared, and then each piece's
duplicates are set aside.
"""
