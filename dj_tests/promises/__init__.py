"""Attempts to break the promises in docs/internals/reruns.md."""
