"""Turns rows into samples, and writes the samples as WebDataset shards with the offsets that Energon needs."""
