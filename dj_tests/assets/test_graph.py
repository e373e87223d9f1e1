"""The asset graph, through Dagster's own commands and inside someone else's definitions."""

import json
import re
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from dj_assets import build_definitions, graph
from dj_resources.configurable import ComputeResource
from dj_resources.errors import UserError
from dj_resources.models import LanguageModel, Reply
from dj_tests.project import Project, click, docs

ALL = {"dagster/asset_partition_range_start": "0", "dagster/asset_partition_range_end": "7"}
MATERIALIZE = ("dagster", "asset", "materialize", "-m", "dj_assets.definitions", "--select")


@pytest.fixture
def web(project):
    for name in "abcdef":
        project.write(f"data/{name}.jsonl", docs(name, 5))
    project.write("clicks/day_0", click(1, [3], ["ff"]))
    datasets = {
        "web": {"source": "data", "dedup": "exact"},
        "clicks": {"source": {"path": "clicks", "format": "criteo"}, "vocabulary": {}},
    }
    project.recipe(datasets, blends={"mix": {"train": {"dataset": "web"}}})
    return project


def stale_partitions(project, stage):
    return json.loads(project.cli("status", "--json").out)["datasets"]["web"]["stages"][stage]["partitions"]


@pytest.mark.long
def test_dagsters_command_materializes_the_whole_graph(web):
    said = web.shell(*MATERIALIZE, "*", "--partition-range", "0...7")
    assert said.code == 0, said.err
    assert web.cli("status", "--check").code == 0
    assert web.published() == web.published_from_nothing()


def test_one_partition_computes_what_it_can_and_the_merge_names_what_is_stale(web):
    first, *others = stale_partitions(web, "ingest")
    said = web.shell(*MATERIALIZE, "*web/publish", "--partition", str(first))
    assert said.code != 0
    assert f"web/dedup_merge has stale inputs: web/ingest (partitions {', '.join(map(str, others))})" in said.err
    assert stale_partitions(web, "dedup_summary") == others
    assert not (web.out / "web.yaml").exists()


def test_a_run_for_each_partition_gives_the_same_output(web):
    web.recipe({"web": {"source": "data"}}, partitions=3)
    assets = build_definitions(web.path, backfill_policy=dg.BackfillPolicy.multi_run(1))
    job = assets.resolve_implicit_global_asset_job_def()
    partitioned = [dg.AssetKey(["web", stage]) for stage in ("ingest", "shards", "export")]
    for key in "201":
        job.execute_in_process(asset_selection=partitioned, partition_key=key)
    job.execute_in_process(asset_selection=[dg.AssetKey(["web", "publish"])])
    assert web.published() == web.published_from_nothing()


def test_run_leaves_row_counts_for_each_partition_and_the_path(web):
    web.run()
    web.write("data/a.jsonl", docs("a", 7))
    web.run()
    with dg.DagsterInstance.from_config(str(web.folder / ".dj-assets")) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True, True]
        records = instance.fetch_materializations(dg.AssetKey(["web", "ingest"]), limit=100, ascending=True).records
        publish = instance.get_latest_materialization_event(dg.AssetKey(["web", "publish"])).asset_materialization
    counts = {record.partition_key: record.asset_materialization.metadata for record in records}
    assert (sorted(counts), len(records)) == (list("01234567"), 9)
    assert sum(each["dagster/partition_row_count"].value for each in counts.values()) == 32
    last = records[-1].asset_materialization.metadata
    assert ("data/a.jsonl" in last["files"].value, last["computed"].value, last["total_rows"].value) == (True, 1, 32)
    assert publish.metadata["path"].value == str(web.version())


class Parrot(LanguageModel):
    name = "parrot"

    def identity(self):
        return self.name

    def complete(self, requests, compute, deliver):
        for request in requests:
            deliver(request, Reply("Question: Who?\nAnswer: Polly.", cut_off=False))


def test_two_recipes_live_inside_a_hosts_definitions(web, tmp_path_factory):
    second = Project(tmp_path_factory.mktemp("second"))
    second.write("data/a.jsonl", docs("second", 2))
    second.recipe({"web": {"source": "data", "qa": {"model": "m"}}}, models={"m": {"local": "./absent"}}, partitions=2)

    @dg.asset(deps=[["first", "mix", "publish"], ["team", "second", "web", "publish"]])
    def trained(storage: dg.ResourceParam[str]):
        return storage, len(web.samples()), [sample["json"]["response"] for sample in second.samples().values()]

    resources = {"model_m": Parrot(), "compute": ComputeResource(workers=1)}
    host = dg.Definitions.merge(
        dg.Definitions(assets=[trained], resources={"storage": "theirs"}, executor=dg.multiprocess_executor),
        build_definitions(web.path, key_prefix="first"),
        build_definitions(second.path, key_prefix=["team", "second"], resources=resources),
    )
    dg.Definitions.validate_loadable(host)
    host.resolve_job_def("dj_first_web_materialize").execute_in_process(tags=ALL)
    host.resolve_job_def("dj_team_second_web_materialize").execute_in_process(
        tags=ALL | {"dagster/asset_partition_range_end": "1"}
    )
    result = host.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=[trained.key])
    assert result.output_for_node("trained") == ("theirs", 30, ["Polly.", "Polly."])
    above = dg.AssetSelection.assets(trained).upstream().resolve(host.resolve_asset_graph())
    assert dg.AssetKey(["first", "web", "ingest"]) in above


def test_an_unknown_resource_is_refused(web):
    with pytest.raises(UserError, match='Did you mean "storage"'):
        build_definitions(web.path, resources={"store": 1})


def test_loading_the_definitions_imports_nothing_heavy_and_lists_no_bucket(project):
    datasets = {"web": {"source": "gs://nowhere/*.jsonl", "qa": {"model": "a"}, "vocabulary": {"tokenizer": "x/y"}}}
    models = {"a": {"local": "x/y"}, "b": {"url": "http://127.0.0.1:9/v1", "model": "m"}}
    project.recipe(datasets, models=models, output="s3://nowhere/out")
    code = """if True:
        import sys
        def refuse(event, arguments):
            assert event not in ("socket.connect", "socket.getaddrinfo"), arguments
        sys.addaudithook(refuse)
        from dj_assets.definitions import defs
        defs.get_repository_def().load_all_definitions()
        print(*sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=project.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    heavy = (
        "torch transformers huggingface_hub openai megatron webdataset gcsfs s3fs botocore google.cloud polars numba"
    )
    assert not {*heavy.split(), "dagster_gcp", "dagster_k8s"} & set(done.stdout.split())


def test_the_workspace_file_loads_the_recipe(web):
    said = web.shell("dagster", "definitions", "validate", cwd=Path(__file__).parents[2])
    assert said.code == 0, said.err


@pytest.mark.parametrize(("device", "pooled"), [("auto", {"own/qa", "scored/filter"}), ("cpu", set())])
def test_assets_that_run_a_model_share_a_pool_with_a_limit(project, device, pooled):
    from dj_assets.api.home import dagster_home
    from dj_assets.pipeline import load_recipe

    datasets = {name: {"source": "data", "qa": {"model": name}, "filter": "grounded"} for name in ("own", "served")}
    models = {"own": {"local": "a/b"}, "served": {"url": "http://127.0.0.1:9/v1", "model": "m"}}
    datasets["scored"] = {"source": "data", "filter": "perplexity"}
    project.recipe(datasets, models=models, compute={"device": device})
    assets = [asset for asset in build_definitions(project.path).assets if isinstance(asset, dg.AssetsDefinition)]
    assert {asset.key.to_user_string() for asset in assets if asset.op.pool == "gpu"} == pooled
    with dg.DagsterInstance.from_config(str(dagster_home(load_recipe(project.path)))) as instance:
        assert instance.get_concurrency_config().pool_config.default_pool_limit == 1


def test_the_graph_names_no_stage():
    sources = {path: path.read_text() for path in Path(graph.__file__).parent.rglob("*.py")}
    knows_a_stage = re.compile(r"dj_assets\.stages|\.stage (==|!=|in|not in) |\.stage\.\w|\.stage_config\b|\.facts\[")
    assert sources
    assert [path.name for path, source in sources.items() if knows_a_stage.search(source)] == []
