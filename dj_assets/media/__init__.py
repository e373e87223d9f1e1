"""Looks inside the images, audio and video of rows, for the filters, dedup, `generate` and the report.

The libraries for that come with extras. Loading `extras`, `files`, `settings`, `documents` or `thumbnails` needs none
of them.
"""
