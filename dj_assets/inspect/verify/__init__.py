"""Checks what is published, from the published files alone."""
