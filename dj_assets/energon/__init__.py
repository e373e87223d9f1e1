"""All that knows the files of Megatron-Energon, NVIDIA's data loader: its index, its YAML and its sample types.

Energon is an optional dependency that takes seconds to import, so these modules read and write its files without it.
`compat.py` holds all that relies on its private parts.
"""
