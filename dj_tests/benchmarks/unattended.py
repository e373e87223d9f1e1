"""What sizing a cluster rests on. Each is timed from inside a process of its own, which this module is the start of."""

import json
import os
import sys
import time
from pathlib import Path

import fsspec
import numpy as np
import polars as pl

from dj_assets.api.home import dagster_home
from dj_assets.cli import process
from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_tests.benchmarks.measuring import generate, megabytes
from dj_tests.project import Project
from dj_tests.servers import free_port, serving
from dj_tests.watcher import Watcher

OBJECTS = 100_000
DOCUMENTS = 4_000_000
KEY = "for-benchmarks-only"


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def each_step(label, project, **dataset):
    project.recipe({"web": dataset}, output=label, compute={"memory": "1GB"})
    plan, found = project.plan(), []

    def run():
        for step in build_pipelines(plan.recipe_file)["web"].steps:
            began = time.perf_counter()
            rows = run_step(plan, step, None, Progress()).counts().rows
            found.append(f"{step.stage} {time.perf_counter() - began:.1f} s, {rows:,} rows")

    total, out = seconds(run), project.folder / label
    index = sum(path.stat().st_size for path in out.rglob("index.sqlite")) / 1e6
    print(
        f"{label}: {megabytes(project.folder / dataset['source']['path']):,.0f} MB in {total:.1f} s", *found, sep="\n  "
    )
    print(*(f"  {name} {megabytes(out / name):,.0f} MB" for name in (".work", "datasets")), f"  index {index:,.0f} MB")


def merges(project):
    generate("pages", project.folder / "pages", 300, 6)
    rules = ["normalize_whitespace", {"length": {"min_chars": 200}}, "gopher_quality"]
    each_step("web", project, source={"path": "pages"}, filter=rules, dedup="near")
    # A merge sees signatures and no text, so short documents make it large at little cost.
    words = np.random.default_rng(1).integers(0, 1 << 20, (DOCUMENTS, 6))
    words[::20] = words[1::20]
    (project.folder / "short").mkdir()
    pl.DataFrame(words).select(text=pl.concat_str(pl.all(), separator=" ")).write_ndjson(
        project.folder / "short/a.jsonl"
    )
    each_step("near", project, source={"path": "short"}, dedup="near")
    each_step("exact", project, source={"path": "short"}, dedup="exact", shards={"index": False})
    generate("clicks", project.folder / "days", 1000, 4)
    each_step("clicks", project, source={"path": "days", "format": "criteo"}, vocabulary={})


def _ticks(label, project, source):
    project.recipe({"web": {"source": source, "dedup": "exact"}}, output=f"{source}-out")
    with open_instance(dagster_home(load_recipe(project.path))) as instance:
        watcher = Watcher(project, instance)
        first, second = seconds(watcher.requests), seconds(watcher.requests)
    print(f"{label}: {first:.1f} s for a tick that lists, {second:.1f} s for one that launches", flush=True)


def ticks(project):
    files = {
        f"web/{number // 1000}/{number}.jsonl": json.dumps({"text": f"Number {number}."}) for number in range(OBJECTS)
    }
    for name, text in files.items():
        project.write(name, text)
    _ticks(f"{OBJECTS:,} files on disk", project, "web")
    url = f"http://127.0.0.1:{free_port()}"
    os.environ.update(
        AWS_ENDPOINT_URL=url, AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=KEY, AWS_DEFAULT_REGION="us-east-1"
    )
    server = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": KEY, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", project.folder / "minio", "--address", url.removeprefix("http://")]
    with serving(command, f"{url}/minio/health/cluster", env=os.environ | server):
        bucket = fsspec.filesystem("s3", use_listings_cache=False)
        bucket.mkdir("bucket")
        bucket.pipe({f"bucket/{name}": text.encode() for name, text in files.items()}, batch_size=16)
        _ticks(f"{OBJECTS:,} objects in MinIO", project, "s3://bucket/web")


if __name__ == "__main__":
    process.collect_garbage_rarely()
    process.reuse_memory()
    {"merges": merges, "ticks": ticks}[sys.argv[1]](Project(Path(sys.argv[2])))
