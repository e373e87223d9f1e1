"""Whole-process timings beside peers. `make bench` runs them, and docs/reference/benchmarks.md has the results."""
