"""What each Job on a cluster costs: many tiny pieces go through near dedup, and then a file is added.

The real sensor says which runs to start. Of each kind of run in a round, one gets a process of its own and is measured,
with nothing else going on. The others differ from it only in their partition, so helper processes do their work without
Dagster. Of the surveys, which look for stale work between the rounds, only the last and dearest is measured. MinIO
counts the requests. Dagster's history is in SQLite, where a cluster has Postgres.

10,000 pieces make over 100,000 objects, which MinIO takes minutes to write. `on_a_disk` is the quick form: the
Jobs for the new file alone, in fewer partitions, without the requests.
"""

import json
import multiprocessing
import os
import pickle
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import dagster as dg
import fsspec

from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.pipeline import build_pipelines
from dj_resources.compute import available_cores
from dj_resources.storage import Storage, is_url
from dj_tests.benchmarks import tiny_pieces
from dj_tests.benchmarks.measuring import timed
from dj_tests.benchmarks.plain_s3 import PlainS3, allow_unsigned_requests
from dj_tests.buckets import REQUEST_KINDS, minio, requests_to_minio
from dj_tests.project import Project
from dj_tests.watcher import Watcher, build, one_a_run

SETTINGS = {"spread_merges": True, "watch": {"settle": 0}}
MAX_TICKS = 40
COLUMNS = [*REQUEST_KINDS.values(), "other"]


class Cost(NamedTuple):
    name: str
    jobs: int
    """How many such Jobs the round had."""
    requests: Counter
    cpu_seconds: float
    peak_bytes: int = 0


def _write_files(source, numbers):
    fsspec.register_implementation("s3", PlainS3, clobber=True)
    folder = Storage().folder(source)
    for number in numbers:
        folder.write(tiny_pieces.file_name(number), tiny_pieces.file_content(number))


def _run_without_dagster(folder, stages, partitions):
    fsspec.register_implementation("s3", PlainS3, clobber=True)
    PlainS3.clear_instance_cache()  # Other processes have written since the last call.
    plan = Project(folder).plan()
    for step in build_pipelines(plan.recipe_file)["data"].steps:
        if step.stage in stages:
            run_step(plan, step, partitions, Progress())


class Deployment:
    """One recipe with its sensor, and the stand-in for a cluster that runs its Jobs."""

    def __init__(self, project, location, instance, helpers):
        self.project = project
        self.source = f"{location}/data"
        self.output = f"{location}/out"
        self.helpers = helpers
        partitions = 64 if is_url(location) else 16
        recipe = tiny_pieces.recipe(self.source, output=self.output, partitions=partitions, **SETTINGS)
        project.write("recipe.yaml", recipe)
        self.watcher = Watcher(project, instance, backfill_policy=one_a_run())

    def _requests(self):
        return requests_to_minio() if is_url(self.output) else Counter()

    def _share_out(self, function, arguments, items):
        shares = [items[start :: available_cores()] for start in range(available_cores())]
        for future in [self.helpers.submit(function, *arguments, share) for share in shares if share]:
            future.result()

    def add_files(self, numbers):
        self._share_out(_write_files, [self.source], numbers)

    def catch_up(self):
        """Yield the cost of each kind of Job, until the sensor finds nothing stale. Then yield its dearest tick."""
        ticks = []
        surveys = 0
        has_published = False
        while not ticks or self.watcher.said != "Everything is up to date.":
            assert len(ticks) < MAX_TICKS, self.watcher.said
            requests_before, cpu_before = self._requests(), time.process_time()
            run_requests = self.watcher.requests()
            ticks.append(Cost("sensor tick", 0, self._requests() - requests_before, time.process_time() - cpu_before))
            if any(request.asset_selection for request in run_requests):
                for cost in self._run_round(run_requests):
                    has_published = cost.name == "publish"
                    yield cost
            elif run_requests:
                [survey] = run_requests
                surveys += 1
                if has_published:
                    yield self._measure("survey", survey)._replace(jobs=surveys)
                else:
                    assert self.watcher.execute(survey).ok
        yield max(ticks, key=lambda tick: tick.cpu_seconds)._replace(jobs=len(ticks))

    def _run_round(self, run_requests):
        by_stages = defaultdict(list)
        for request in run_requests:
            by_stages[tuple(key.path[-1] for key in request.asset_selection)].append(request)
        for stages, (sample, *others) in by_stages.items():
            yield self._measure(" ".join(stages), sample)._replace(jobs=1 + len(others))
            partitions = [int(request.tags["dagster/partition"]) for request in others]
            self._share_out(_run_without_dagster, [self.project.folder, stages], partitions)

    def _measure(self, name, request):
        path = self.project.write("request.pickle", pickle.dumps(request))
        before = self._requests()
        env = {"DAGSTER_HOME": self.watcher.instance.root_directory, "PYTHONPATH": str(Path(__file__).parents[2])}
        timing = timed(sys.executable, "-m", "dj_tests.benchmarks.scale_job", path, cwd=self.project.folder, env=env)
        return Cost(name, 1, self._requests() - before, timing.cpu_seconds, int(timing.output))

    def published_samples(self):
        output = Storage().folder(self.output)
        version = output.read("data.yaml").decode().partition("\n")[0].removeprefix("# version: ")
        return json.loads(output.read(f"{version}/counts.json"))["splits"]["train"]["samples"]


def _print_costs(title, costs, has_requests):
    request_columns = ["Requests", *COLUMNS] if has_requests else []
    print(f"  {title:<50}", *(f"{column:>8}" for column in ["Jobs", "CPU s", "Peak MB", *request_columns]))
    for cost in costs:
        cells = [cost.jobs, f"{cost.cpu_seconds:.1f}", f"{cost.peak_bytes / 1e6:.0f}" if cost.peak_bytes else ""]
        if has_requests:
            cells += [f"{count:,}" for count in (cost.requests.total(), *(cost.requests[kind] for kind in COLUMNS))]
        print(f"    {cost.name:<48}", *(f"{cell:>8}" for cell in cells), flush=True)


def _measure_each_size(folder, location):
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as helpers:
        for count in tiny_pieces.sizes(1000, 10_000):
            project = Project(folder / str(count))
            home = project.write("home/dagster.yaml", "telemetry: {enabled: false}").parent
            with dg.DagsterInstance.from_config(str(home)) as instance:
                deployment = Deployment(project, f"{location}/{count}", instance, helpers)
                for title, numbers in {"first run": range(count), "one new file": [count]}.items():
                    deployment.add_files(numbers)
                    if title == "first run" and not is_url(location):
                        build(project)
                    else:
                        _print_costs(f"{count:,} pieces, {title}", deployment.catch_up(), is_url(location))
                    assert deployment.published_samples() == tiny_pieces.distinct_documents(numbers[-1] + 1)


def on_minio(folder):
    with minio(folder / "minio") as client:
        os.environ.update(client)
        filesystem = fsspec.filesystem("s3")
        filesystem.mkdir("bucket")
        allow_unsigned_requests(filesystem, "bucket")
        _measure_each_size(folder, "s3://bucket")


def on_a_disk(folder):
    _measure_each_size(folder, str(folder))


if __name__ == "__main__":
    {"on_minio": on_minio, "on_a_disk": on_a_disk}[sys.argv[1]](Path(sys.argv[2]))
