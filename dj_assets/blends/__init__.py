"""Publishes blends, which are mixtures of datasets, for NVIDIA's data loader Energon and in other formats.

Each split of a blend is a tree of members: datasets, joins and nested blends. `flatten.py` turns that tree into a list
of leaves, each of which is one dataset or one join with its weight, and `version.py` writes that list. `step.py` has
the steps that do this.
"""
