"""Runs the manual's shorter examples. Those that extend a recipe are in test_extending.py."""

import bisect
import json
import math

import pytest
import yaml

from dj_tests.manual.pages import ROOT, blocks
from dj_tests.project import docs

TEXTS = [row["text"] for row in docs("a", 20)]


@pytest.fixture
def web(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("data/a.jsonl", docs("a", 20))
    project.dataset()
    return project


def example(page, containing):
    [code] = [block for block in blocks(page, "python") if containing in block]
    return code


def run(code):
    """Return the names that the code defines."""
    names = {"__name__": __name__}
    exec(code, names)
    return names


def test_energon_loads_a_batch_of_texts(web):
    web.build()
    texts = run(example("docs/guides/training.md", "default_worker_config"))["texts"]
    assert len(texts) == 8
    assert set(texts) <= set(TEXTS)


def test_webdataset_loads_every_text(web):
    web.build()
    assert run(example("docs/guides/training.md", "import webdataset"))["texts"] == TEXTS


def test_a_code_location_builds_the_dataset_between_its_own_assets(web):
    page = "docs/guides/code-location.md"
    names = run(example(page, "def scraper") + example(page, "def test_the_text_is_built"))
    names["test_the_text_is_built"]()
    assert web.texts() == TEXTS
    graph = names["defs"].resolve_asset_graph()
    [published] = graph.get(names["model"].key).parent_keys
    assert graph.get(published).is_materializable
    assert ["text", "web", "ingest"] in [key.path for key in graph.get(names["scraper"].key).child_keys]


def test_a_server_treats_numbers_as_the_shards_do(project):
    prices = [0.5, 3, 40, math.nan, math.inf, 7]
    project.write("data/a.csv", "price\n" + "".join(f"{price}\n" for price in prices))
    project.dataset({"path": "data", "numeric": "price"}, vocabulary={"standardize": {"log": True}, "buckets": 3})
    project.build()
    for price, published in zip(prices, project.show(), strict=True):
        names = {"json": json, "math": math, "bisect": bisect, "version": project.version(), "row": {"price": price}}
        exec(example("docs/guides/vocabulary.md", "bisect"), names)
        assert names["features"]["price"] == pytest.approx(published["dense"][0], abs=1e-6)
        assert names["features"]["price", "bucket"] == published["buckets"][0]


def test_a_built_in_filter_can_be_given_another_default(project):
    project.write("long_enough.py", example("docs/reference/python.md", "RULES"))
    project.write("data/a.jsonl", [{"text": "a" * 499}, {"text": "b" * 500}])
    project.dataset(filter="long_enough:LongEnough")
    project.build()
    assert project.texts() == ["b" * 500]


@pytest.mark.parametrize(
    "recipe",
    [blocks("docs/guides/data-juicer.md", "yaml")[0], (ROOT / "dj_tests/benchmarks/data_juicer_web.yaml").read_text()],
    ids=["the guide's", "the benchmarks'"],
)
def test_a_data_juicer_recipe_drops_a_stub_and_a_copy(project, monkeypatch, recipe):
    monkeypatch.chdir(project.folder)
    page = (
        "The ferry leaves the harbour every morning, unless the wind is too strong for it to cross. Passengers who "
        "bring bicycles should arrive early, because there is room for only twelve of them on deck. In winter the "
        "crossing takes longer, and the cafe on board stays closed until the first warm weekend of spring."
    )
    project.write("corpus.jsonl", [{"text": page}, {"text": "Page not found."}, {"text": f"{page} "}])
    project.write("recipe.yaml", recipe)
    project.build()
    exported = (project.folder / yaml.safe_load(recipe)["export_path"]).read_text()
    assert [json.loads(line) for line in exported.splitlines()] == [{"text": page}]


def test_a_data_juicer_recipe_selects_by_a_statistic_and_keeps_it(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("corpus.jsonl", [{"text": "word " * count} for count in (2, 9, 6)])
    project.write("recipe.yaml", blocks("docs/guides/data-juicer.md", "yaml")[1])
    project.build()
    row = json.loads((project.out / "longest.jsonl").read_text())
    assert row == {"text": "word " * 9, "__dj__stats__": {"num_words": 9}}


def test_the_python_guide_runs_from_top_to_bottom(web):
    names = run("".join(blocks("docs/guides/python.md", "python")))
    kept = [text for text in TEXTS if len(text) >= 20]
    assert names["longest"]["chars"].to_list() == sorted(map(len, kept), reverse=True)[:3]
    assert names["reasons"].rows() == [("filter", "length", len(TEXTS) - len(kept))]
    rows = names["dj_assets"].read(names["recipe"], "web").select("text", "letters", "size").collect()
    assert rows.rows() == [(text.upper(), text.count("o"), len(text)) for text in kept]


def test_a_pool_is_grouped_by_its_members(project):
    [recipe] = [block for block in blocks("docs/guides/blends.md", "yaml") if "group_by: origin" in block]
    project.write("recipe.yaml", recipe)
    project.write("data/web/a.jsonl", docs("a", 3) + docs("b", 1))
    project.write("data/books/a.jsonl", docs("b", 2))
    project.build()
    origins = [sample["json"]["origin"] for sample in project.samples("all").values()]
    assert sorted(origins) == ["books"] * 2 + ["web"] * 3
    assert (project.out / "mix.yaml").exists()
