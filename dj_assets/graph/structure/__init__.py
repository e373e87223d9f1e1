"""The shape of a recipe in Dagster: the names, partitions and dependencies of its assets. It defines no op."""
