"""Verifies what is published, from the published files alone. `findings.verify_published` is the entry point.

It compares every file with its checksum (`files`), looks for texts of val or test that are in train too
(`shared_text`), and draws samples with the data loader Energon (`loading`) to compare each blend's mixture with the
requested one (`mixtures`).
"""
