"""A source that keeps getting new files."""

import time
from types import SimpleNamespace

import pytest

from dj_assets.api.home import dagster_home
from dj_assets.engine import sources
from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.graph.automation import source_sensor
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.publish.dataset_step import DatasetPublishStep
from dj_assets.stages.ingest.step import IngestStep
from dj_resources.errors import UserError
from dj_tests.project import docs
from dj_tests.watcher import Watcher, one_a_run

ARRIVING_RULE = """
import pathlib, uuid

def keep(text) -> bool:
    pathlib.Path(__file__).with_name("data").joinpath(f"{uuid.uuid4()}.jsonl").write_text('{"text": "Later."}')
    return True
"""
MULTIPROCESS = """
import dagster as dg
from dj_assets import build_definitions

defs = dg.Definitions.merge(build_definitions("recipe.yaml"), dg.Definitions(executor=dg.multiprocess_executor))
"""


def arrive(project):
    time.sleep(0.02)  # A disk's clock moves in steps.
    number = len(list(project.folder.glob("data/*")))
    project.write(f"data/{number}.jsonl", docs(number, 1))


@pytest.fixture
def web(project):
    arrive(project)
    project.recipe({"web": {"source": "data", "dedup": "exact"}}, partitions=2)
    return project


def test_a_run_publishes_what_it_listed_and_lists_only_once(web, monkeypatch):
    listings, list_source = [], sources.list_source
    monkeypatch.setattr(sources, "list_source", lambda *arguments: listings.append(1) or list_source(*arguments))
    monkeypatch.setattr(IngestStep, "prepare", lambda *_: arrive(web))
    monkeypatch.setattr(DatasetPublishStep, "before_replacing", lambda *_: arrive(web))
    web.run()
    assert (len(web.samples()), len(listings)) == (1, 1)
    web.run()
    assert len(web.samples()) == 3


def test_the_source_is_not_listed_inside_the_lease_even_after_another_run_has_published(web, monkeypatch):
    def overtake(*_):
        monkeypatch.undo()
        web.write("data/extra.jsonl", docs("extra", 1))
        web.build()
        web.delete("data/extra.jsonl")
        monkeypatch.setattr(sources, "list_source", list_with_leases)

    def list_with_leases(*arguments):
        leases.append(list(web.out.glob(".work/leases/*")))
        return list_source(*arguments)

    leases, list_source = [], sources.list_source
    monkeypatch.setattr(DatasetPublishStep, "before_replacing", overtake)
    web.build()
    assert (leases, len(web.samples())) == ([[]], 1)


@pytest.mark.long
def test_steps_in_processes_of_their_own_keep_to_one_listing(web):
    web.write("arriving.py", ARRIVING_RULE)
    web.write("team.py", MULTIPROCESS)
    web.recipe({"web": {"source": "data", "filter": "arriving:keep"}}, partitions=1)
    said = web.shell("dagster", "job", "execute", "-f", "team.py", "-j", "dj_web_materialize")
    assert said.code == 0, said.err
    assert len(web.samples()) == 1


@pytest.mark.parametrize("policy", [None, one_a_run()], ids=["one machine", "cluster"])
def test_the_sensor_publishes_a_source_that_never_rests(web, monkeypatch, policy):
    clock = SimpleNamespace(now=0, time=lambda: clock.now)
    monkeypatch.setattr(source_sensor, "time", clock)
    counts = []
    with open_instance(dagster_home(load_recipe(web.path))) as instance:
        watcher = Watcher(web, instance, backfill_policy=policy)
        while len(set(counts)) < 2:
            assert clock.now < 600
            for request in watcher.requests():
                arrive(web)
                assert watcher.execute(request).ok
            counts += [len(web.samples())] if (web.out / "web.yaml").exists() else []
            arrive(web)
            clock.now += 15
    assert counts[0] == 4  # Those of the ticks at 0, 15, 30 and 45 s, when it has waited for 60.


def test_the_rows_of_a_renamed_file_are_not_left_for_later(web):
    arrive(web)
    web.build()
    snapshot = ListingSnapshot.of(web.plan().sources.files("web"))
    time.sleep(0.02)
    (web.folder / "data/0.jsonl").rename(web.folder / "data/z.jsonl")
    plan = web.plan()
    assert snapshot.select_at_rest(plan.sources.files("web"), lambda: plan.publications.published_files("web")) is None


def run(plan, name):
    publish = build_pipelines(plan.recipe_file)[name].publish
    for step in (*(step for step in publish.ancestors if step.stage != "publish"), publish):
        run_step(plan, step, None, Progress())


def test_an_older_snapshot_does_not_undo_a_dataset_that_was_published_from_a_later_listing(web):
    web.recipe({"web": {"source": "data"}, "own": {"from": "web"}})
    snapshot = ListingSnapshot.of(web.plan().sources.files("web"))
    arrive(web)
    run(web.plan(), "own")
    older = web.plan()
    older.sources.snapshots["web"] = snapshot
    with pytest.raises(UserError, match="could undo a newer version"):
        run(older, "own")
    assert len(web.samples("own")) == 2


def test_a_slow_run_does_not_publish_a_file_that_a_later_run_found_deleted(web, monkeypatch):
    def take_down(*_):
        monkeypatch.undo()
        web.delete("data/1.jsonl")
        assert web.computed() == {}

    web.build()
    arrive(web)
    monkeypatch.setattr(DatasetPublishStep, "before_replacing", take_down)
    with pytest.raises(UserError, match="could undo a newer version"):
        web.build()
    assert len(web.samples()) == 1


def test_of_two_runs_at_once_the_later_one_publishes_last(web):
    earlier, later = web.plan(), web.plan()
    for plan in (earlier, later):
        plan.sources.files("web")
        arrive(web)
    run(earlier, "web")
    run(later, "web")
    assert len(web.samples()) == 2


def test_a_snapshot_never_leaves_out_a_file_that_is_published(web):
    def names():
        plan = web.plan()
        plan.sources.snapshots["web"] = snapshot
        return [file.name for file in plan.sources.files("web")]

    snapshot = ListingSnapshot.of(web.plan().sources.files("web"))
    arrive(web)
    assert names() == ["data/0.jsonl"]
    web.build()
    assert names() == ["data/0.jsonl", "data/1.jsonl"]


@pytest.mark.parametrize(("fixture", "protocol"), [("bucket", "s3"), ("gcs", "gs")])
def test_a_bucket_tells_which_objects_came_later(project, request, fixture, protocol):
    files = request.getfixturevalue(fixture)
    project.dataset(f"{protocol}://bucket/web")
    files.pipe_file("bucket/web/b.jsonl", b"{}")
    snapshot = ListingSnapshot.of(project.plan().sources.files("web"))
    time.sleep(1.1)
    files.pipe_file("bucket/web/a.jsonl", b"{}")
    assert [file.name for file in snapshot.select(project.plan().sources.files("web"), dict)] == ["b.jsonl"]
