"""`partition_by` as Dagster's dynamic partitions."""

import dagster as dg
import pytest

from dj_assets import build_definitions
from dj_assets.api.home import dagster_home
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe
from dj_tests.project import docs
from dj_tests.watcher import Ran, Watcher, build, runs_of

DAYS = [f"2026-{month:02}-{day:02}" for month in range(1, 5) for day in range(1, 28)]
BY_DAY = {"source": "data", "partition_by": r"\d{4}-\d\d-\d\d"}
PLAIN = "web/ingest web/shards web/export"


@pytest.fixture
def instance(project):
    project.recipe({"web": BY_DAY})
    with open_instance(dagster_home(load_recipe(project.path))) as instance:
        yield instance


def write_days(project, days):
    for day in days:
        project.write(f"data/{day}/part.jsonl", docs(day, 2))


def test_more_than_a_hundred_days_come_and_go(project, instance):
    write_days(project, DAYS)
    project.run()
    assert instance.get_dynamic_partitions("dj_web") == DAYS
    assert instance.get_materialized_partitions(dg.AssetKey(["web", "export"])) == set(DAYS)
    samples = project.samples()
    project.recipe({"web": {"source": "data"}})
    build(project)
    assert (project.samples(), len(samples)) == (samples, 216)

    project.recipe({"web": BY_DAY})
    build(project)
    watcher = Watcher(project, instance)
    write_days(project, ["2025-12-31"])
    project.write(f"data/{DAYS[104]}/late.jsonl", docs("late", 1))
    project.delete(f"data/{DAYS[3]}/part.jsonl")
    assert watcher.waves() == [[Ran(f"{PLAIN} web/publish", f"2025-12-31,{DAYS[104]}")]]
    assert instance.get_dynamic_partitions("dj_web") == [*DAYS[:3], *DAYS[4:], "2025-12-31"]

    project.delete("data/2025-12-31/part.jsonl")
    write_days(project, ["2026-05-01"])
    assert project.run()["datasets"]["web"]["stages"]["ingest"] == {
        "computed": 1,
        "reused": 107,
        "rows": 217,
        "rejected": 0,
    }
    assert instance.get_dynamic_partitions("dj_web")[-2:] == [DAYS[-1], "2026-05-01"]
    latest = instance.fetch_materializations(dg.AssetKey(["web", "ingest"]), limit=2).records
    assert [record.partition_key for record in latest] == ["2026-05-01", DAYS[104]]
    assert project.published() == project.published_from_nothing()


def test_scattered_days_share_one_run_on_one_machine_and_neighbours_one_on_a_cluster(project, instance):
    write_days(project, DAYS[:30])
    build(project)
    for number in (0, 2, 4, 10, 20, 21, 29):
        project.write(f"data/{DAYS[number]}/late.jsonl", docs("late", 1))
    cluster, alone = Watcher(project, instance, backfill_policy=runs_of(2)), Watcher(project, instance)
    spans = [
        request.partition_key_range or request.tags["dagster/partition"]
        for request in cluster.requests() or cluster.requests()
    ]
    assert spans == [DAYS[0], DAYS[2], DAYS[4], DAYS[10], (DAYS[20], DAYS[21]), DAYS[29]]
    [run] = alone.runs()
    assert run.partitions == ",".join(DAYS[number] for number in (0, 2, 4, 10, 20, 21, 29))


@pytest.fixture
def mixed(project, instance):
    """Each way in which named partitions meet static ones."""
    write_days(project, DAYS[:3])
    project.write("held/a.jsonl", [*docs(DAYS[0], 1), *docs("held", 1)])
    datasets = {
        "held": {"source": "held"},
        "web": BY_DAY | {"dedup": {"exact": {"against": "held"}}},
        "long": {"from": "web", "filter": [{"length": {"min_chars": 30}}]},
        "both": {"from": ["web", "held"]},
    }
    project.recipe(
        datasets, blends={"mix": {"train": {"blend": [{"dataset": "web"}, {"dataset": "held"}]}}}, partitions=2
    )
    return project


@pytest.mark.parametrize("by", ["run", "sensor"])
def test_named_and_static_datasets_depend_on_one_another(mixed, instance, by):
    dg.Definitions.validate_loadable(build_definitions(mixed.path))
    assert mixed.run() if by == "run" else all(run.ok for run in Watcher(mixed, instance).runs())
    assert [len(mixed.samples(name)) for name in ("web", "long", "both")] == [5, 3, 7]
    assert instance.get_materialized_partitions(dg.AssetKey(["long", "filter"])) == set(DAYS[:3])
    assert instance.get_materialized_partitions(dg.AssetKey(["both", "pool"])) == {"0", "1"}
    assert mixed.published() == mixed.published_from_nothing()


def test_a_failed_named_dataset_lets_a_static_one_finish(mixed):
    mixed.write(f"data/{DAYS[0]}/bad.jsonl", [{"content": "x"}])
    said = mixed.cli("run")
    assert (said.code, said.err.count('no field "text"'), "stale inputs" in said.err) == (2, 1, False)
    assert [path.name for path in mixed.out.glob("*.yaml")] == ["held.yaml"]


def test_dagsters_command_takes_static_partitions_when_asked(mixed):
    command = "dagster asset materialize -m dj_assets.definitions --select * --partition-range 0...1"
    said = mixed.shell(*command.split(), env={"DJ_PARTITIONS": "static"})
    assert said.code == 0, said.err
    assert mixed.cli("status", "--check").code == 0


def test_a_name_that_dagster_cannot_hold_is_refused(project):
    project.write("data/caf\udce9.jsonl", docs("a", 1))
    project.dataset(partition_by="file")
    assert r"partition_by: Dagster cannot name a partition 'data/caf\udce9.jsonl'" in project.cli("run").err
