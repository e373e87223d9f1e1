"""Looks after an output folder: garbage collection, and pinning a version."""
