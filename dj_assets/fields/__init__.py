"""The fields of rows: reading them by name, and turning them into typed columns."""
