"""All that knows the files of Megatron-Energon: its index, its YAML and its sample types."""
