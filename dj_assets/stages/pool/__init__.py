"""Puts the rows of several datasets together, for `from: [a, b]`."""
