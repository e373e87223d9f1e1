"""Turns texts into token ids.

The library `tokenizers` defines what the ids are. gigatoken is far faster, and takes the tokenizers and the texts for
which it is known to give those same ids.
"""
