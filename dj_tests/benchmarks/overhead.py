"""What Dagster's bookkeeping costs, in CPU seconds of the whole process, where there is next to no data."""

import json
import shutil

from dj_tests.benchmarks.measuring import median, run_again, summary, verdict

FILES = 1000
DATASETS = 50
REPEATS = 3
STAGES = {"filter": [{"length": {"min_chars": 20}}], "dedup": "exact"}


def write_documents(path, count=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps({"text": f"Document {number} of {path.parent.name}/{path.stem}."}) for number in range(count))
    path.write_text("\n".join(lines))


def write_recipe(folder, datasets, **settings):
    (folder / "recipe.yaml").write_text(json.dumps({"datasets": datasets, **settings}))


def one_new_file(folder):
    """Enough files that nearly every partition has some."""
    projects = {count: folder / str(count) for count in (8, 256)}
    for count, project in projects.items():
        for number in range(FILES):
            write_documents(project / f"data/{number}.jsonl")
        write_recipe(project, {"data": {"source": "data", **STAGES}}, partitions=count)
        print(f"  {count} partitions, first run: {run_again(project).cpu_seconds:.1f} CPU s", flush=True)
    costs = {count: [] for count in projects}
    for repeat in range(REPEATS):  # In turns, so that both meet the same noise.
        for count, project in projects.items():
            write_documents(project / f"data/new_{repeat}.jsonl")
            timing = run_again(project)
            assert summary(timing)["stages"]["ingest"]["computed"] == 1
            costs[count].append(timing.cpu_seconds)
    few, many = map(median, costs.values())
    print(f"  one new file: {few:.1f} CPU s with 8 partitions, {many:.1f} with 256")
    verdict("256 partitions / 8", many / few, at_most=1.5)


def many_datasets(folder):
    for number in range(DATASETS):
        write_documents(folder / f"data/{number}/a.jsonl")
    write_recipe(folder, {f"set_{number}": {"source": f"data/{number}"} for number in range(DATASETS)})
    costs = []
    for _ in range(REPEATS):
        for state in ("out", ".dj-assets"):
            shutil.rmtree(folder / state, ignore_errors=True)
        timing = run_again(folder)
        assert len(json.loads(timing.output)["datasets"]) == DATASETS
        costs.append(timing.cpu_seconds)
    print(f"  {DATASETS} datasets of ten documents, first run: {median(costs):.1f} CPU s")
