"""The merges of line dedup and of a Criteo vocabulary, spread over 16 partitions and in one step.

Each step runs in a process of its own, one partition at a time. The CPU time is that of computing a partition, without
starting the process and looking up the inputs. The peak is that of the whole process.
"""

import importlib
import json
import sys
import time

from dj_tests.benchmarks.measuring import generate, timed, verdict

PARTITIONS = 16
FILES = 64
MEMORY_GB = 0.5
MILLIONS_OF_LINES = 32
CLICK_MEGABYTES = 1500


def deal_files(folder):
    """Rename the files so that each partition has as many, which it nearly does in a dataset of thousands."""
    from dj_assets.store.hashing import hash_name

    for index, path in enumerate(sorted(folder.iterdir())):
        names = (f"{attempt}_{path.name}" for attempt in range(10_000))
        path.rename(folder / next(name for name in names if hash_name(name) % PARTITIONS == index % PARTITIONS))


def measure_step(folder, stage):
    """Return the CPU seconds of each of a step's partitions, and the timing of the process."""
    timing = timed(sys.executable, "-m", __name__, folder / "recipe.yaml", stage, cwd=None)
    return json.loads(timing.output), timing


def compare(label, folder, dataset, earlier_stages, spread_stages):
    """The last of `spread_stages` is the merge."""
    recipe = {"partitions": PARTITIONS, "compute": {"memory": f"{MEMORY_GB}GB"}, "datasets": {"data": dataset}}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    for stage in earlier_stages:
        measure_step(folder, stage)
    [whole], timing = measure_step(folder, spread_stages[-1])
    print(f"{label}, with memory: {MEMORY_GB}GB")
    print(f"  not spread: {whole:.2f} CPU s, peak {timing.peak:.2f} GB")

    (folder / "recipe.yaml").write_text(json.dumps(recipe | {"spread_merges": True}))
    all_seconds = []
    for stage in spread_stages:
        seconds, timing = measure_step(folder, stage)
        all_seconds += seconds
        largest = f"the largest of {len(seconds)} takes {max(seconds):.2f} CPU s, or {max(seconds) / whole:.1%}"
        print(f"  {stage}: {largest}; all take {sum(seconds) / whole:.0%}; peak {timing.peak:.2f} GB", flush=True)
    verdict("largest step / the merge that is not spread", max(all_seconds) / whole, at_most=0.125)


def beside_one_step(folder):
    generate("short_lines", folder / "lines/data", MILLIONS_OF_LINES, FILES)
    deal_files(folder / "lines/data")
    compare(
        f"{MILLIONS_OF_LINES} million lines",
        folder / "lines",
        {"source": "data", "dedup": "lines"},
        ["ingest", "dedup_summary"],
        ["dedup_split", "dedup_match", "dedup_collect", "dedup_merge"],
    )
    generate("clicks", folder / "clicks/data", CLICK_MEGABYTES, FILES)
    deal_files(folder / "clicks/data")
    compare(
        f"{CLICK_MEGABYTES:,} MB of clicks",
        folder / "clicks",
        {"source": {"path": "data", "format": "criteo"}, "vocabulary": {}},
        ["ingest", "vocabulary_summary"],
        ["vocabulary_split", "vocabulary_sum", "vocabulary_rank", "vocabulary_merge"],
    )


def _time_partitions(recipe_path, stage):
    """This is imported late, since a child's peak memory starts at its parent's."""
    from dj_assets.cli import process
    from dj_assets.engine.partition_step import PartitionStep
    from dj_assets.engine.progress import Progress
    from dj_assets.engine.runner import run_step
    from dj_assets.pipeline import build_pipelines, load_recipe
    from dj_assets.resources import plan_without_dagster

    process.collect_garbage_rarely()
    process.reuse_memory()
    plan = plan_without_dagster(load_recipe(recipe_path), read_only=False)
    for module in ("dedup.merge.phases", "dedup.lines.spreading", "vocabulary.spreading", "vocabulary.fitting"):
        importlib.import_module(f"dj_assets.stages.{module}")
    [step] = [step for step in build_pipelines(plan.recipe_file)["data"].steps if step.stage == stage]
    for ancestor in step.ancestors:
        plan.results(ancestor)
    seconds = []
    for partitions in [[number] for number in range(PARTITIONS)] if isinstance(step, PartitionStep) else [None]:
        began = time.process_time()
        run_step(plan, step, partitions, Progress())
        seconds.append(time.process_time() - began)
    print(json.dumps(seconds))


if __name__ == "__main__":
    _time_partitions(*sys.argv[1:])
