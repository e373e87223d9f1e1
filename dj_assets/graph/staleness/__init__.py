"""Finds what is stale, and makes Dagster's UI show the same. Nothing here computes a step.

The *store*, the results that are saved in the output folder, alone decides what is stale: a step is stale if the store
lacks a result for its current inputs and settings, and otherwise fresh. Dagster's event log is a view of the store.

`data_versions.py` explains how that view is kept right, so read it first. `materialization_reporter.py` reports what is
fresh, and `event_log_sync.py` marks what is stale. `input_snapshot.py` and `stale_partitions.py` tell whoever launches
runs what has changed.
"""
