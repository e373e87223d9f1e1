"""Removes the lines that are repeated across a dataset, and keeps the first copy of each.

The lines of each piece (a part that the source is cut into) are hashed. The hashes of all pieces are sorted, which
gives each piece a list of the lines to remove, and then those are cut out of the piece's texts.

With `unit: paragraph`, a *line* in these modules is a whole paragraph.
"""
