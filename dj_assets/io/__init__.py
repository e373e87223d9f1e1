"""Bytes become records here: for sources, word lists and evaluation sets alike."""
