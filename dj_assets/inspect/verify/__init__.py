"""Verifies what is published, from the published files alone. `findings.verify_published` is the entry point.

It compares every file with its checksum (`files`), looks for held-out texts that are in train too (`shared_text`),
and draws samples with Energon (`loading`) to compare each blend's mixture with the requested one (`mixtures`).
"""
