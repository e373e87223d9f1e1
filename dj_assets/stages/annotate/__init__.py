"""Keeps a filter's signals, or the value of a user's function, as a field of each row."""
