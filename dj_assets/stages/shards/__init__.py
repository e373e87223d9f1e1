"""Turns rows into samples, and writes those as WebDataset shards with the offsets that the loader, Energon, needs."""
