"""Pools several datasets into one, for `from: [a, b]`, so that later stages see their rows together."""
