"""Runs stale steps as Slurm job arrays, for `dj-assets run --slurm`. Slurm decides when and where each task runs.

The *submitter* is the process that the user started. It works out what is stale, submits it, and follows it with
`squeue`. A *task* is one element of a job array. It runs some steps in some of the recipe's partitions, and stores
their results in the output folder as any run does. The two share the *run folder*, on a disk that the nodes see.

`submitter.py` is the place to start reading, and `task.py` is the other side.
"""
