"""Reading: one very large file, very many small ones, and JSON Lines beside Polars."""

import shutil
import sys
from itertools import islice

from dj_tests.benchmarks.measuring import BIN, first_run, generate, median, megabytes, summary, timed, verdict

DATASET, MEMORY = {"source": "data"}, 1.0
POLARS = """import time, polars
began = time.perf_counter()
polars.scan_ndjson("data/all.jsonl").sink_parquet("all.parquet")
print(time.perf_counter() - began)"""
INGEST = """import time
from dj_assets.cli import process
process.collect_garbage_rarely(), process.reuse_memory()
from dj_assets.engine import progress, runner
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster
plan = plan_without_dagster(load_recipe("recipe.yaml"), read_only=False)
import polars
began = time.perf_counter()
runner.run_step(plan, build_pipelines(plan.recipe_file)["data"].steps[0], None, progress.Progress())
print(time.perf_counter() - began)"""


def _one_file(folder, size, copies=1):
    """Nothing here looks for duplicates, so a large file can repeat a smaller one."""
    if not (folder / "pages").exists():
        generate("pages", folder / "pages", size, 1)
    (folder / "data").mkdir(exist_ok=True)
    with (folder / "data/all.jsonl").open("wb") as joined:
        for part in list((folder / "pages").iterdir()) * copies:
            with part.open("rb") as source:
                shutil.copyfileobj(source, joined)
    return megabytes(folder / "data")


def one_large_file(folder):
    timings = []
    for copies, repeats in ((1, 3), (10, 1)):
        size = _one_file(folder, 500, copies)
        timings.append(median(first_run(folder, DATASET, compute={"memory": f"{MEMORY}GB"}) for _ in range(repeats)))
        print(f"  {size:,.0f} MB at {size / timings[-1].seconds:.0f} MB/s: {timings[-1]}", flush=True)
    verdict("peak memory over the setting", timings[1].peak / MEMORY, at_most=1.25)
    verdict("time for ten times the data", timings[1].seconds / timings[0].seconds, at_most=11)


def many_small_files(folder):
    """A page to a file."""
    generate("pages", folder / "pages", 350, 1)
    with next((folder / "pages").iterdir()).open("rb") as file:
        lines = list(islice(file, 50_000))
    timings = {}
    for count in (10, len(lines)):
        (project := folder / str(count)).mkdir()
        for number in range(count):
            (path := project / f"data/{number // 1000}/{number}.jsonl").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"".join(lines[number::count]))
        timings[count] = median(first_run(project, DATASET) for _ in range(3))
        assert summary(timings[count])["stages"]["shards"]["rows"] == len(lines)
        print(f"  {megabytes(project / 'data'):,.0f} MB in {count:,} files: {timings[count]}", flush=True)
    verdict("share of the rate of ten files", timings[10].seconds / timings[len(lines)].seconds, at_least=0.33)
    status = median(timed(BIN / "dj-assets", "status", "recipe.yaml", cwd=project) for _ in range(3))
    verdict("status, seconds", status.seconds, at_most=5)
    shutil.rmtree(project / "out")
    verdict("status before any run", timed(BIN / "dj-assets", "status", "recipe.yaml", cwd=project).seconds, at_most=5)


def beside_polars(folder):
    """Both leave out their imports. Ours includes hashing the file, and loading the compiled scanner."""
    size = _one_file(folder, 500, 2)
    first_run(folder, DATASET)
    seconds = {POLARS: [], INGEST: []}
    for script in [POLARS, INGEST] * 3:
        shutil.rmtree(folder / "out", ignore_errors=True)
        seconds[script].append(float(timed(sys.executable, "-c", script, cwd=folder).output))
    theirs, ours = map(median, seconds.values())
    print(f"  {size:,.0f} MB: ingest {size / ours:.0f} MB/s, Polars {size / theirs:.0f} MB/s")
    verdict("share of Polars' rate", theirs / ours, at_least=0.5)
