"""`dj-assets run --slurm` against a real slurmctld and slurmd. Each job costs seconds, so a test has several cases."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import dj_assets
from dj_assets.api.home import dagster_home
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe
from dj_assets.slurm import source_hashes
from dj_tests.assets.ui.agreement import BROKEN, assert_agreement
from dj_tests.buckets import KEY
from dj_tests.project import BIN, Project, docs
from dj_tests.servers import need_programs, wait_until
from dj_tests.settling import let_files_settle
from dj_tests.slurm.cluster import MAX_ARRAY_SIZE, PROGRAMS, slurm_cluster

OWN_CODE = """
import os
import time
from pathlib import Path


def wait_at_gate(row):
    with open("calls", "a") as calls:
        print(row["text"], file=calls)
    while "gate" in row["text"] and not Path("open").exists():
        time.sleep(0.1)
    return row


class Model:
    def __init__(self, compute):
        self.workers = compute.workers

    def __call__(self, row):
        return row | {"gpus": os.environ["SLURM_GPUS_ON_NODE"], "workers": self.workers}
"""


@pytest.fixture(scope="module")
def running_cluster():
    need_programs(*PROGRAMS)
    if os.getuid() != 0 and not os.environ.get("CI"):
        pytest.skip("slurmd has to run as root")
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(running_cluster.config))
    yield running_cluster
    running_cluster.wait_until_empty()


@pytest.fixture
def project(project, monkeypatch):
    """Its path has all that a script or `sbatch --output` could misread."""
    project = Project(project.folder / 'it\'s 100%a "$HOME"')
    project.write("own.py", OWN_CODE)
    monkeypatch.chdir(project.folder)
    return project


def submitted(progress):
    """The job's id and its number of tasks, by the first step of each array."""
    found = re.findall(r"^  ([\w/ ]+)[\w/, ]*: job (\d+), with (\d+) task", progress, re.MULTILINE)
    return {step: (job_id, int(tasks)) for step, job_id, tasks in found}


def shown_in_dagster(project):
    with open_instance(dagster_home(load_recipe(project.path))) as instance:
        return assert_agreement(project, instance)


@contextmanager
def in_background(project, *command):
    process = subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def calls(project):
    path = project.folder / "calls"
    return path.read_text().splitlines() if path.exists() else []


def test_it_publishes_what_a_local_run_does_and_then_queues_only_what_changed(project, cluster, monkeypatch):
    monkeypatch.setattr(source_hashes, "MAX_BYTES_HASHED_HERE", 0)  # As for a large dataset.
    for name in "abcdefgh":
        project.write(f"data/{name}.jsonl", [*docs(name, 5), {"text": "In every file."}])
    web = {"source": "data", "partition_by": "file", "filter": ["normalize_whitespace"], "dedup": "exact"}
    slurm = {"cpus": 1, "time": "10", "max_tasks": 2, "steps": {"filter": {"cpus": 2, "memory": "1GiB"}}}
    blends = {"mix": {"train": {"blend": [{"dataset": "web", "weight": 1}]}}}
    project.recipe({"web": web}, blends=blends, partitions=5, slurm=slurm)
    let_files_settle()

    said = project.cli("run", "--slurm", "--json")
    assert said.code == 0, said.err
    stages = json.loads(said.out)["datasets"]["web"]["stages"]
    assert stages["ingest"] == {"computed": 8, "reused": 0, "rows": 48, "rejected": 0}
    assert stages["dedup"] == {"computed": 8, "reused": 0, "rows": 41, "rejected": 7}
    assert project.published() == project.published_from_nothing()
    assert shown_in_dagster(project).stale == set()

    jobs = submitted(said.err)
    assert jobs["web/ingest"][1] == MAX_ARRAY_SIZE
    job = cluster.job(jobs["web/filter"][0])
    assert (job["CPUs/Task"], job["MinMemoryNode"], job["TimeLimit"]) == ("2", "1G", "00:10:00")
    assert job["ArrayTaskThrottle"] == "2"
    [log] = project.folder.glob(".dj-assets/slurm/*/*filter.0.log")
    assert "Memory for batches: 539 MB" in log.read_text()  # (1 GiB - 400 MB) / 1.25

    # The first task to start adds a file and edits the recipe.
    project.write("data/i.jsonl", docs("i", 5))
    meddle = "cp data/i.jsonl data/late.jsonl; sed -i s/'cpus: 1'/'cpus: 99'/ *.yaml"
    slurm = {"cpus": 1, "setup": f"if mkdir first; then {meddle}; fi"}
    project.recipe({"web": web}, blends=blends, partitions=5, slurm=slurm)
    expected = project.published_from_nothing()
    said = project.cli("run", "--slurm")
    assert said.code == 0, said.err
    assert {tasks for _, tasks in submitted(said.err).values()} == {1}
    assert "cpus: 99" in project.path.read_text()
    assert project.published() == expected


def test_each_failure_is_named_with_its_log_and_stops_only_what_needs_it(project, cluster):
    project.write("data/a.jsonl", docs("a", 5))
    project.write("data/b.jsonl.gz", BROKEN)
    for name in ("crash", "greedy"):  # With a file that another dataset reads too, their ingest could become fresh.
        project.write(f"{name}.jsonl", docs(name, 5))
    project.write("twice/a.jsonl", [{"id": 1, "text": "One."}])
    project.write("twice/b.jsonl", [{"id": 1, "text": "Two."}])
    datasets = {
        "web": {"source": "data", "partition_by": "file", "filter": ["normalize_whitespace"]},
        "crash": {"source": "crash.jsonl"},
        "greedy": {"source": "greedy.jsonl"},
        "blocked": {"source": "data/a.jsonl", "filter": [{"length": {"min_chars": 30}}]},
        "twice": {"source": {"path": "twice", "id": "id"}, "steps": [{"map": "own:Model"}]},
    }
    datasets["blocked"]["checks"] = {"max_rejected_share": 0.1, "blocking": ["rejected_share"]}
    hold_memory = f"{sys.executable} -c 'import time; held = b\"x\" * 500_000_000; time.sleep(60)'"
    steps = {
        "web/filter": {"cpus": 2},
        "crash/ingest": {"setup": "no-such-module load"},
        "greedy/ingest": {"memory": "400MB", "options": "--acctg-freq=task=1", "setup": hold_memory},
    }
    project.recipe(datasets, partitions=3, slurm={"cpus": 1, "steps": steps})

    said = project.cli("run", "--slurm")
    assert said.code == 2
    assert cluster.queue() == []
    errors = re.findall(r"^(.*)\n  Log: (.*)$", said.err, re.MULTILINE)
    log_by_error = {error: project.folder.joinpath(log).read_text() for error, log in errors}
    for cause, in_log in {
        "data/b.jsonl.gz": "data/b.jsonl.gz",
        "crash/ingest: its task ended early": "no-such-module: command not found",
        "greedy/ingest: its task ran out of memory, with 400 MB": "memory limit",
        "blocked is not published": "rejected_share",
        "twice/b.jsonl": "twice/b.jsonl",
    }.items():
        assert any(cause in error and in_log in log for error, log in log_by_error.items()), said.err
    assert len(errors) == 5
    assert "twice/map: 2 computed" not in said.err
    assert list(project.out.glob("*.yaml")) == []

    shown = shown_in_dagster(project)
    assert {key for asset, key in shown.stale if asset == "web/shards"} == {"data/b.jsonl.gz"}
    assert {("web/ingest", "data/b.jsonl.gz"), ("blocked/publish", None)} <= shown.failed
    assert {"crash/ingest", "greedy/ingest", "twice/map"} <= {asset for asset, _ in shown.failed}


def test_preempted_tasks_go_on_from_their_finished_pieces(project, cluster):
    datasets = {}
    for name in ("requeued", "cancelled"):
        project.write(f"{name}/a.jsonl", [{"text": f"The larger piece of {name}, which goes first."}])
        project.write(f"{name}/b.jsonl", [{"text": f"{name} at the gate"}])
        datasets[name] = {"source": {"path": name, "pack_under": 1}, "steps": [{"map": "own:wait_at_gate"}]}
    project.recipe(datasets, partitions=1, slurm={"cpus": 1, "steps": {"cancelled/*": {"partition": "spot"}}})

    with in_background(project, BIN / "dj-assets", "run", "recipe.yaml", "--slurm", "--json", "--no-dagster") as run:
        wait_until(lambda: len(calls(project)) == 4 or run.poll() is not None)
        assert "a run is in progress" in project.cli("gc", "--delete").err
        cluster.preempt_all()
        project.write("open", "")
        output, progress = run.communicate(timeout=120)

    assert run.returncode == 0, progress
    assert cluster.job(submitted(progress)["requeued/ingest"][0])["Restarts"] == "1"
    assert re.search(r"cancelled/ingest.* was preempted", progress)
    assert sorted(call for call in calls(project) if "larger" in call) == [
        "The larger piece of cancelled, which goes first.",
        "The larger piece of requeued, which goes first.",
    ]
    assert [entry["stages"]["map"]["computed"] for entry in json.loads(output)["datasets"].values()] == [2, 2]
    assert project.published() == project.published_from_nothing()


@pytest.fixture
def children_get_sighup():
    """A child inherits an ignored signal, as under `nohup`, but not a handler."""
    previous = signal.signal(signal.SIGHUP, lambda *_: None)
    yield
    signal.signal(signal.SIGHUP, previous)


@pytest.mark.usefixtures("children_get_sighup")
@pytest.mark.parametrize(
    ("command", "number"),
    [
        ([BIN / "dj-assets", "run", "recipe.yaml", "--slurm"], signal.SIGINT),
        ([BIN / "dj-assets", "run", "recipe.yaml", "--slurm"], signal.SIGHUP),
        ([sys.executable, "-c", "import dj_assets; dj_assets.run('recipe.yaml', slurm=True)"], signal.SIGTERM),
    ],
    ids=["Ctrl-C", "a closed terminal", "SIGTERM to a script"],
)
def test_a_signal_cancels_the_jobs(project, cluster, command, number):
    project.write("data/a.jsonl", docs("a", 5))
    project.recipe({"web": {"source": "data"}}, slurm={"cpus": 1, "setup": "sleep 300"})
    with in_background(project, *command) as run:
        wait_until(lambda: len(cluster.queue()) == 2 or run.poll() is not None)
        ids = cluster.queue()
        run.send_signal(number)
        _, progress = run.communicate(timeout=60)
    assert run.returncode in (130, -signal.SIGINT), progress
    cluster.wait_until_empty()
    assert [cluster.job(job_id)["JobState"] for job_id in ids] == ["CANCELLED"] * 2


def test_gpus_a_budget_and_a_bucket_without_a_key_in_sight(project, cluster, bucket, model, monkeypatch):
    monkeypatch.setenv("LLM_KEY", secret := "sk-never-written-down")
    for name in "abc":
        project.write(f"data/{name}.jsonl", docs(name, 2))
    ask = {"generate": {"model": "large", "prompt": "Ask:\n\n{text}", "into": "asked"}}
    ask_again = {"generate": {"model": "large", "prompt": "Again:\n\n{text}", "into": "again"}}
    datasets = {
        "web": {"source": "data", "steps": [ask, ask_again]},
        "scored": {"source": "data/a.jsonl", "steps": [{"map": "own:Model"}], "shards": False},
        "left_out": {"source": "data"},
    }
    large = model.settings | {"api_key_env": "KEY_IN_TASK", "budget": {"requests": 10}}
    slurm = {"cpus": 1, "setup": "export KEY_IN_TASK=${LLM_KEY}", "model_steps": {"partition": "gpu", "gpus": 2}}
    project.recipe(datasets, output="s3://bucket/out", models={"large": large}, slurm=slurm)

    # Every other call of squeue fails, and sbatch's arguments are noted.
    flaky = 'if rm failed 2> /dev/null; then exec {} "$@"; fi; touch failed; echo "Socket timed out" >&2; exit 1'
    for program, body in {"squeue": flaky, "sbatch": 'echo "$@" >> arguments; exec {} "$@"'}.items():
        project.write(f"bin/{program}", f"#!/bin/sh\n{body.format(shutil.which(program))}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}:{os.environ['PATH']}")

    with pytest.raises(dj_assets.UserError, match=r"web/generate_2: this run would take about 12 requests"):
        dj_assets.run(project.path, ["web", "scored"], slurm=True, progress=False)
    assert model.keys == [f"Bearer {secret}"] * 6
    rows = dj_assets.read(project.path, "scored").select("gpus", "workers").collect().rows()
    assert rows == [("2", 1)] * 2
    arguments = (project.folder / "arguments").read_text().splitlines()
    [on_gpus] = [line for line in arguments if "--gres=gpu:2" in line and "--array" in line]
    assert "scored.map" in on_gpus and "--partition=gpu" in on_gpus
    assert not any("left_out" in line for line in arguments)
    written = [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
    assert not any(secret.encode() in content or KEY.encode() in content for content in written)


def test_a_refusal_comes_before_any_job(project, cluster, monkeypatch):
    project.write("data/a.jsonl", docs("a", 5))
    project.recipe({"web": {"source": "data"}}, slurm={"steps": {"publish": {"partition": "gone"}}})
    said = project.cli("run", "--slurm")
    assert said.code == 2
    assert re.search(r"recipe.yaml:\d+: slurm: Slurm refuses the job for web/publish, .*--partition=gone", said.err)
    assert "invalid partition specified: gone" in said.err
    assert submitted(said.err) == {}

    monkeypatch.setenv("PATH", str(project.folder))
    assert "sbatch is not on the PATH" in project.cli("run", "--slurm").err


def test_a_late_refusal_cancels_what_was_submitted(project, cluster, monkeypatch):
    project.write("data/a.jsonl", docs("a", 5))
    project.recipe({"web": {"source": "data"}}, slurm={"cpus": 1, "setup": "sleep 300"})
    # It submits the job that has a dependency, and then loses the answer.
    body = f'{shutil.which("sbatch")} "$@"; case "$*" in *afterok*) echo "Socket timed out" >&2; exit 1; esac'
    project.write("bin/sbatch", f"#!/bin/sh\n{body}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}:{os.environ['PATH']}")
    said = project.cli("run", "--slurm", "--no-dagster")
    assert said.code == 2
    assert said.err.endswith("Slurm did not take the job for web/publish.\nSocket timed out\n")
    assert cluster.queue("--states=PENDING,RUNNING") == []


def test_a_job_that_can_never_start_fails(project, cluster):
    project.write("data/a.jsonl", docs("a", 5))
    project.recipe({"web": {"source": "data"}}, slurm={"partition": "short", "time": "2:00:00"})
    said = project.cli("run", "--slurm", "--no-dagster")
    assert said.code == 2
    assert re.search("for the reason Partition(TimeLimit|Config)|time limit is invalid", said.err), said.err
    assert cluster.queue() == []


@pytest.mark.long
def test_a_time_limit_is_named(project, cluster):
    project.write("data/a.jsonl", [{"text": "At the gate."}])
    project.recipe({"web": {"source": "data", "steps": [{"map": "own:wait_at_gate"}]}}, slurm={"time": "1"})
    said = project.cli("run", "--slurm")
    assert "web/map: its task reached its time limit of 1." in said.err
    assert cluster.queue() == []
    assert {asset for asset, _ in shown_in_dagster(project).failed} >= {"web/map"}
