"""The jobs that people launch by name, and that are not made of assets."""
