"""Start-up: ten documents and one filter, and the first run after installing, which compiles kernels."""

import json
import os
import shutil
import subprocess
import time
from unittest import mock

from dj_tests.benchmarks.measuring import (
    BIN,
    NO_DAGSTER,
    first_run,
    generate,
    median,
    peer,
    run_again,
    summary,
    timed,
    verdict,
)

REPEATS = 7
THEIRS = {
    "dataset_path": "docs.jsonl",
    "export_path": "theirs/out.jsonl",
    "np": 1,
    "use_cache": False,
    "open_monitor": False,
    "process": [{"text_length_filter": {"min_len": 200}}],
}
OURS = {"source": "docs.jsonl", "filter": [{"length": {"min_chars": 200}}]}
CLEANING = {"source": "data", "filter": ["normalize_whitespace", "gopher_quality"], "dedup": "near"}
CLEANING_MEGABYTES = 50


def beside_data_juicer(folder):
    (folder / "docs.jsonl").write_text(
        "".join(json.dumps({"text": "A short line. " * 5 * n}) + "\n" for n in range(10))
    )
    (folder / "theirs.yaml").write_text(json.dumps(THEIRS))
    command = peer("data-juicer") / "dj-process"
    rounds = []
    for _ in range(REPEATS + 1):  # In turns, so that both meet the same noise. The first round warms the disk cache.
        shutil.rmtree(folder / "theirs", ignore_errors=True)
        their = timed(command, "--config", "theirs.yaml", cwd=folder)
        rounds.append(
            (their, first_run(folder, OURS), run_again(folder), timed(BIN / "dj-assets", "--help", cwd=folder))
        )
    theirs, first, again, usage = map(median, zip(*rounds[1:], strict=True))
    assert summary(first)["stages"]["filter"]["rows"] == len((folder / "theirs/out.jsonl").read_text().splitlines())
    print(f"  Data-Juicer {theirs.seconds:.2f} s, first run {first.seconds:.2f} s, nothing to do {again.seconds:.2f} s")
    verdict("first run / Data-Juicer", first.seconds / theirs.seconds, at_most=0.35)
    bare = median(first_run(folder, OURS, flags=NO_DAGSTER) for _ in range(REPEATS))
    print(f"  with --no-dagster, {bare.seconds / theirs.seconds:.2f} of its time: {bare}")
    first_run(folder, OURS)
    verdict("nothing to do / Data-Juicer", again.seconds / theirs.seconds, at_most=0.25)
    verdict("--help, seconds", usage.seconds, at_most=1)
    verdict("first line of progress, seconds", median(_first_line(folder) for _ in range(REPEATS)), at_most=1)


def _first_line(folder):
    began = time.perf_counter()
    with subprocess.Popen([BIN / "dj-assets", "run", "recipe.yaml"], cwd=folder, stdout=-1, stderr=-1) as process:
        process.stderr.readline()
        seconds = time.perf_counter() - began
        process.communicate()
    return seconds


def after_installing(folder):
    generate("pages", folder / "data", CLEANING_MEGABYTES, 2)
    rounds = []
    for number in range(3):
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / f"empty-cache-{number}")):
            rounds.append((first_run(folder, CLEANING), first_run(folder, CLEANING)))
    compiling, cached = map(median, zip(*rounds, strict=True))
    print(f"  compiling its kernels: {compiling}")
    print(f"  with them in the cache: {cached}")
