"""Hashes a function or class that is in memory, with all that it uses, for a recipe that is a Python dictionary.

`hasher.py` makes the hash. `bytecode.py` finds what a function uses, `libraries.py` tells the user's code from
installed code, and `state.py` says what the attribute `dj_version` stands in for.
"""
