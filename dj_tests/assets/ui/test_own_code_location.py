"""The recipe inside a team's own definitions."""

import dagster as dg
import pytest
from dagster_gcp import GCSResource
from google.cloud import storage
from google.oauth2.credentials import Credentials

from dj_assets import build_definitions
from dj_resources.configurable import StorageResource
from dj_resources.errors import UserError
from dj_tests.assets.ui.agreement import shown
from dj_tests.project import docs
from dj_tests.watcher import QUIET

TEAM = """
import json, pathlib
import dagster as dg
from dj_assets import build_definitions

FOLDER = pathlib.Path({folder!r})

@dg.asset(key={key!r}, partitions_def={partitions})
def scraper() -> None:
    (FOLDER / "data").mkdir(exist_ok=True)
    (FOLDER / "data/scraped.jsonl").write_text(json.dumps({{"text": "Scraped."}}))

@dg.asset(deps=[["web", "publish"]])
def model() -> None:
    assert (FOLDER / "out/web.yaml").exists()

defs = dg.Definitions.merge(
    dg.Definitions(assets=[scraper, model]), build_definitions(FOLDER / "recipe.yaml", deps={{"web": [scraper]}})
)
"""


def team(project, key, partitions=None):
    code, scope = TEAM.format(folder=str(project.folder), key=key, partitions=partitions), {}
    exec(code, scope)
    return code, scope["defs"]


@pytest.mark.parametrize(("key", "ours"), [(["zebra"], "source"), (["web", "source"], "inputs")])
def test_lineage_and_one_run_go_from_their_scraper_to_their_model(project, instance, key, ours):
    project.recipe({"web": {"source": "data"}}, partitions=2)
    code, defs = team(project, key)
    graph = defs.resolve_asset_graph()
    assert graph.get(dg.AssetKey(["web", ours])).parent_keys == {dg.AssetKey(key)}
    assert dg.AssetKey(key) in dg.AssetSelection.assets("model").upstream().resolve(graph)
    job = defs.resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(QUIET, instance, asset_selection=list(graph.materializable_asset_keys)).success
    assert [sample["txt"] for sample in project.samples().values()] == ["Scraped."]
    assert not any(shown(project, instance, code))


def test_their_asset_may_have_partitions_of_its_own(project, instance):
    project.recipe({"web": {"source": "data"}}, partitions=2)
    code, defs = team(project, ["scraper"], "dg.StaticPartitionsDefinition(['news'])")
    job = defs.resolve_implicit_global_asset_job_def()
    job.execute_in_process(QUIET, instance, asset_selection=[dg.AssetKey("scraper")], partition_key="news")
    job.execute_in_process(QUIET, instance, asset_selection=[dg.AssetKey(["web", "source"])])
    defs.resolve_job_def("dj_web_materialize").execute_in_process(QUIET, instance)
    assert shown(project, instance, code) == ({("model", None)}, set())


@pytest.mark.parametrize(
    ("deps", "message"), [({"wbe": ["scraper"]}, 'Did you mean "web"'), ({"web": "scraper"}, "a list of assets")]
)
def test_deps_that_cannot_be_meant_are_refused(project, deps, message):
    project.dataset()
    with pytest.raises(UserError, match=message):
        build_definitions(project.path, deps=deps)


@pytest.mark.parametrize(("partition_by", "job"), [(None, "dj_web_materialize"), ("file", "dj_web_materialize_web")])
def test_the_job_runs_in_process_with_no_tags(project, partition_by, job):
    for name in "abc":
        project.write(f"data/{name}.jsonl", docs("same", 2))
    project.dataset(dedup="exact", partition_by=partition_by)
    result = build_definitions(project.path).resolve_job_def(job).execute_in_process(QUIET)
    [published] = result.asset_materializations_for_node("web__publish")
    assert (published.metadata["path"].value, len(project.samples())) == (str(project.version()), 2)


def test_the_jobs_and_sensors_are_described_as_the_recipes(project):
    project.recipe({"web": {"source": "data"}, "books": {"source": "data"}})
    repository = build_definitions(project.path).get_repository_def()
    described = [*map(repository.get_job, ("dj_web_materialize", "dj_web_catch_up")), *repository.sensor_defs]
    assert all("the recipe recipe.yaml (web, books)" in each.description for each in described)
    assert {sensor.name for sensor in repository.sensor_defs} == {"dj_web_sources", "dj_web_observe"}
    assert "`dj_web_catch_up`" in repository.asset_graph.get(dg.AssetKey(["books", "publish"])).description


class WithToken(GCSResource):
    """As a team that has its own way to credentials would write it."""

    def get_client(self):
        return storage.Client(self.project, Credentials("the team's token"))


@pytest.mark.parametrize("wrap", [lambda gcs: gcs, lambda gcs: StorageResource(gcs=gcs)], ids=["alone", "inside"])
def test_a_gcs_resource_is_the_storage(project, gcs, wrap):
    gcs.pipe_file("bucket/web/a.jsonl", project.write("a.jsonl", docs("a", 2)).read_bytes())
    project.recipe({"web": {"source": "gs://bucket/web"}}, partitions=1)
    defs = build_definitions(project.path, resources={"storage": wrap(GCSResource(project="theirs"))})
    assert defs.resolve_job_def("dj_web_materialize").execute_in_process(QUIET).success
    assert len(project.samples()) == 2


def test_a_gcs_resource_gives_its_project_and_credentials(gcs):
    with dg.build_resources({"storage": StorageResource(gcs=WithToken(project="theirs"))}) as resources:
        files = resources.storage.folder("gs://bucket")._fs
    assert (files.project, files.credentials.credentials.token) == ("theirs", "the team's token")
