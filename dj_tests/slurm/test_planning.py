"""What is asked of Slurm, and what a task sees. None of this needs a cluster."""

import pytest

import dj_assets
from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.pipeline import build_pipelines
from dj_assets.slurm.job_arrays import choose_arrays, stale_partitions
from dj_assets.slurm.pinned_inputs import restore_listings, save_listings
from dj_assets.slurm.run_folder import RunFolder
from dj_assets.slurm.task_settings import allocated_compute, sbatch_options, settings_of
from dj_tests.manual.pages import blocks
from dj_tests.project import docs
from dj_tests.watcher import build

MODEL = """
class Model:
    def __init__(self, compute):
        pass

    def __call__(self, row):
        return row
"""
WITH_MODEL = {"web": {"source": "data", "steps": [{"map": "own:Model"}, {"dedup": "exact"}]}}


@pytest.fixture
def project(project):
    project.write("own.py", MODEL)
    for name in "abcdef":
        project.write(f"data/{name}.jsonl", docs(name, 3))
    return project


def steps_of(plan):
    return {str(step): step for pipeline in build_pipelines(plan.recipe_file).values() for step in pipeline.steps}


def options_of(project, step):
    return set(sbatch_options(settings_of(steps_of(project.plan())[step]))) - {"--nodes=1", "--ntasks=1"}


def rounds(project):
    """Yields the arrays of each submission, and then does their work here."""
    plan = project.plan()
    steps = steps_of(plan).values()
    while True:
        plan.invalidate()
        stale = {step: partitions for step in steps if (partitions := stale_partitions(plan, step))}
        arrays = choose_arrays(plan, stale, {}, [])
        if not arrays:
            return
        yield arrays
        for step in (step for array in arrays if not array.only_preconditions for step in array.steps):
            run_step(plan, step, None, Progress())


def test_only_a_step_with_a_model_gets_a_gpu(project):
    project.recipe(WITH_MODEL)
    assert options_of(project, "web/ingest") == {"--cpus-per-task=4", "--mem=2766M"}  # 2 GB * 1.25 + 0.4 GB
    assert options_of(project, "web/map") == {"--cpus-per-task=4", "--mem=10396M", "--gres=gpu:1"}
    project.recipe(WITH_MODEL, compute={"device": "cpu", "workers": 2}, slurm={"memory": None})
    assert options_of(project, "web/map") == {"--cpus-per-task=2"}


def test_settings_for_a_step_replace_the_general_ones(project):
    general = {"account": "lab", "qos": "low", "constraint": "a|b", "gpus": "a100:2", "cpus": 8, "memory": "1GiB"}
    steps = {"dedup*": {"time": "1-00", "cpus": 2}, "web/dedup_merge": {"cpus": 64, "options": "--mem-per-cpu=1G"}}
    project.recipe(WITH_MODEL, slurm=general | {"model_steps": {"options": "--gres=lscratch:10"}, "steps": steps})
    shared = {"--account=lab", "--qos=low", "--constraint=a|b"}
    assert options_of(project, "web/ingest") == shared | {"--cpus-per-task=8", "--mem=1024M"}
    assert options_of(project, "web/map") - options_of(project, "web/ingest") == {"--gres=lscratch:10,gpu:a100:2"}
    assert options_of(project, "web/dedup_merge") == shared | {"--cpus-per-task=64", "--time=1-00", "--mem-per-cpu=1G"}


def test_the_section_makes_nothing_stale(project):
    project.recipe(WITH_MODEL)
    project.build()
    project.recipe(WITH_MODEL, slurm={"partition": "other", "steps": {"map": {"gpus": 4}}})
    assert project.computed() == {}


@pytest.mark.parametrize(
    ("slurm", "message"),
    [
        ({"time": "4h"}, "slurm.time: write a time limit as Slurm does"),
        ({"memory": 8000}, "slurm.memory: this is 8,000 bytes"),
        ({"gpus": "two"}, "slurm.gpus: write a number of GPUs"),
        ({"options": ["--qos high"]}, "write each option by itself"),
        ({"options": ["--time=5"]}, "write this as the setting time"),
        ({"options": ["--export=NONE"]}, "--export would keep dj-assets from"),
        ({"logs": "s3://bucket/logs"}, "Slurm cannot write logs to a URL"),
        ({"steps": {"dedup_merg": {"cpus": 1}}}, 'no step is called "dedup_merg". Did you mean "dedup_merge"?'),
    ],
)
def test_check_names_a_mistake(project, slurm, message):
    project.recipe(WITH_MODEL, slurm=slurm)
    said = project.cli("check")
    assert said.code == 2
    assert message in said.err


def test_a_dictionary_is_refused(project):
    with pytest.raises(dj_assets.UserError, match="Write the recipe to a file"):
        dj_assets.run({"datasets": {"web": {"source": str(project.folder / "data")}}}, slurm=True)


def test_the_examples_in_the_guide_are_valid(project):
    for example in blocks("docs/guides/slurm.md", "yaml"):
        datasets = "" if "datasets:" in example else "datasets: {web: {source: data, dedup: near}}\n"
        project.write("recipe.yaml", example + datasets)
        assert project.cli("check").err == ""


def test_steps_share_tasks_until_their_resources_differ_and_wait_for_a_merge(project):
    project.recipe(WITH_MODEL, partitions=2)
    submitted = []
    for arrays in rounds(project):
        submitted.append({})
        for array in arrays:
            waits = {other.steps[0].stage: array.awaits_same_index(other) for other in array.awaited}
            submitted[-1][" ".join(step.stage for step in array.steps)] = waits
    assert submitted == [
        {
            "ingest": {},
            "map": {"ingest": True},
            "dedup_summary": {"ingest": True, "map": True},
            "dedup_merge": {"ingest": False, "map": False, "dedup_summary": False},
        },
        {"dedup shards export": {}, "publish": {"dedup": False}},
    ]


def test_a_task_sees_the_files_as_they_were_listed(project):
    project.dataset()
    build(project)
    submitters = project.plan()
    folder = RunFolder.create(submitters.recipe_file)
    save_listings(submitters, steps_of(submitters).values(), folder)
    project.write("data/new.jsonl", docs("new", 3))
    project.write("data/a.jsonl", docs("a", 4))
    project.delete("data/b.jsonl")

    tasks = project.plan()
    steps = steps_of(tasks).values()
    restore_listings(tasks, steps, folder)
    assert [file.name for file in tasks.sources.files("web")] == [f"data/{name}.jsonl" for name in "abcdef"]
    assert [str(step) for step in steps if not tasks.is_fresh(step)] == []


@pytest.mark.parametrize(
    ("variables", "compute", "memory"),
    [
        ({"SLURM_MEM_PER_NODE": "10000"}, {}, 8_068_608_000),  # (10,000 MiB - 400 MB) / 1.25
        ({"SLURM_MEM_PER_CPU": "10000"}, {}, 8_068_608_000),
        ({"SLURM_MEM_PER_NODE": "10000"}, {"memory": "1GB"}, 1_000_000_000),
        ({}, {}, 2_000_000_000),
    ],
)
def test_workers_and_memory_follow_the_allocation(project, monkeypatch, variables, compute, memory):
    monkeypatch.setattr("dj_resources.cgroups.memory_limit", lambda: None)
    for name, value in (variables | {"SLURM_CPUS_ON_NODE": "1"}).items():
        monkeypatch.setenv(name, value)
    project.dataset(compute=compute)
    allocated = allocated_compute(project.plan().recipe.compute, runs_torch=False)
    assert (allocated.workers, allocated.memory) == (1, memory)
