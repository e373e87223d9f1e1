"""Prints the seconds of a full run of FOLDER, and of another with FOLDER/extra.jsonl added to its data.

Both leave out start-up and Dagster: the steps run in this process, which a first run has warmed.
"""

import json
import os
import shutil
import sys
import time

from dj_assets.cli import process
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster


def seconds(project):
    os.sync()  # What an earlier run wrote is not this one's cost.
    began = time.perf_counter()
    project.build()
    return time.perf_counter() - began


if __name__ == "__main__":
    process.collect_garbage_rarely()
    process.reuse_memory()
    plan_without_dagster(load_recipe(f"{sys.argv[1]}/recipe.yaml"), read_only=True)  # It sizes the thread pools.
    from dj_tests.project import Project

    project = Project(sys.argv[1])
    for _ in range(2):
        shutil.rmtree(project.out, ignore_errors=True)
        full = seconds(project)
    added = shutil.copy(project.folder / "extra.jsonl", project.folder / "data/part_100.jsonl")
    print(json.dumps([full, seconds(project)]))
    added.unlink()
