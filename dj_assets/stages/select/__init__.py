"""Keeps the rows with the highest or lowest values of a field, or a seeded sample, out of a whole dataset."""
