"""`dj-assets ui --watch`, with Dagster's real daemon and no one acting."""

from collections import Counter

from dj_tests.loaders import energon
from dj_tests.project import BIN, Project, docs
from dj_tests.servers import free_port, graphql, serving, wait_until

RUNS = "{runsOrError {... on Runs {results {status assetSelection {path} tags {key value}}}}}"
INGESTED = """{assetOrError(assetKey: {path: ["web", "ingest"]}) {... on Asset {assetMaterializations {
  partition metadataEntries {label}
}}}}"""
ASSETS = "{assetNodes {assetKey {path} dependencyKeys {path}}}"


def test_an_object_in_the_bucket_reaches_the_blend_and_a_changed_recipe_is_loaded(project, gcs, tmp_path_factory):
    def put(name, count):
        gcs.pipe_file(
            f"bucket/web/{name}", Project(tmp_path_factory.mktemp("up")).write(name, docs(name, count)).read_bytes()
        )

    def recipe(**more):
        datasets = {"web": {"source": "gs://bucket/web", "partition_by": "file"}} | more
        project.recipe(datasets, blends={"mix": {"train": {"dataset": "web"}}}, watch={"interval": 2})

    put("old.jsonl", 3)
    recipe()
    project.run()
    before, url = project.version("mix"), f"http://127.0.0.1:{(port := free_port())}"
    with serving([BIN / "dj-assets", "ui", project.path, "--port", port, "--watch"], f"{url}/server_info") as output:
        put("new.jsonl", 2)
        wait_until(lambda: project.version("mix") != before, seconds=240)
        texts = {sample.text for sample in energon(project.out / "mix.yaml", count=15)}
        assert texts == {row["text"] for row in docs("old.jsonl", 3) + docs("new.jsonl", 2)}

        recipe(long={"from": "web", "filter": [{"length": {"min_chars": 30}}]})
        wait_until((project.out / "long.yaml").exists, seconds=240)
        assert len(project.samples("long")) == 3
        runs, assets = graphql(url, RUNS)["runsOrError"]["results"], graphql(url, ASSETS)["assetNodes"]
        events = graphql(url, INGESTED)["assetOrError"]["assetMaterializations"]
        assert "Traceback" not in output()

    computed = Counter(each["partition"] for each in events if {"label": "rows_per_second"} in each["metadataEntries"])
    above = {"/".join(n["assetKey"]["path"]): {"/".join(k["path"]) for k in n["dependencyKeys"]} for n in assets}
    assert (above["web/ingest"], above["long/filter"]) == ({"web/source"}, {"web/ingest", "long/inputs"})
    tags = [{tag["key"]: tag["value"] for tag in run["tags"]} for run in reversed(runs)]
    assert ["dagster/sensor_name" in each for each in tags] == [False, False, True, True, True]
    assert computed == {"new.jsonl": 1, "old.jsonl": 1}
    assert {run["status"] for run in runs[1:]} == {"SUCCESS"}
