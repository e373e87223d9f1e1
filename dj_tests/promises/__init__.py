"""Attempts to break the promises in docs/store.md."""
