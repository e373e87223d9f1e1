"""The main job on real pages, real clicks and a real model, read back by the real loaders."""

import json
import math
from collections import Counter

import numpy as np
import pytest

from dj_tests.loaders import energon, plain
from dj_tests.project import Project
from dj_tests.servers import ScriptedModel


@pytest.fixture(scope="module", params=["scripted", pytest.param("real", marks=pytest.mark.long)])
def small(request):
    with ScriptedModel() as server:
        yield server.settings if request.param == "scripted" else {"local": "HuggingFaceTB/SmolLM2-360M-Instruct"}
        server.shutdown()


@pytest.fixture(scope="module")
def built(real_data, small, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("real"))
    articles = json.loads((real_data / "wiki/xquad.en.json").read_text())["data"]
    paragraphs = [p["context"] for article in articles for p in article["paragraphs"] if len(p["context"]) < 450]
    project.write("wiki.jsonl", [{"text": paragraph} for paragraph in paragraphs[:4]])
    datasets = {
        "web": {
            "source": str(real_data / "web"),
            "filter": ["normalize_whitespace", {"length": {"min_chars": 200}}],
            "dedup": "exact",
            "splits": {"train": 0.98, "val": 0.02},
        },
        "wiki_qa": {"source": "wiki.jsonl", "qa": {"model": "small"}, "filter": ["grounded"]},
        "clicks": {
            "source": {"path": str(real_data / "criteo/train.csv"), "format": "criteo"},
            "vocabulary": {"modulus": 5000},
            "shards": {"rows_per_sample": 1000},
        },
    }
    blend = [{"dataset": "web", "weight": 4}, {"dataset": "wiki_qa", "weight": 1}]
    project.recipe(datasets, models={"small": small}, blends={"mix": {"train": {"blend": blend}}})
    project.run()
    return project


@pytest.mark.parametrize(("name", "split"), [("web", "train"), ("web", "val"), ("wiki_qa", "train")])
def test_both_loaders_read_exactly_the_rows_that_show_prints(built, name, split):
    shown = {row.pop("_key"): row for row in built.show(name=name) if row.pop("_split") == split}
    assert shown
    loaded = energon(built.out / f"{name}.yaml", split)
    assert sorted((s.__key__, s.text) for s in loaded) == sorted((key, row["text"]) for key, row in shown.items())
    for sample in plain(built.shards(name, split)):
        row = shown.pop(sample["__key__"])
        assert sample["json"] | {"text": sample["txt"], "_file": row["_file"], "_line": row["_line"]} == row
    assert not shown


def test_every_page_is_kept_or_set_aside_once(built):
    places = Counter((row["_file"], row["_line"]) for row in built.show() + built.show("--rejected"))
    assert (len(places), max(places.values())) == (4310, 1)
    assert len(set(built.texts())) == len(built.texts())


def test_the_model_writes_pairs_as_chat_messages(built):
    for row in built.show(name="wiki_qa"):
        assert row["query"].endswith("?")
        assert row["messages"] == [
            {"role": "user", "content": row["query"]},
            {"role": "assistant", "content": row["response"]},
        ]


def test_the_blend_is_drawn_four_to_one(built):
    drawn = energon(built.out / "mix.yaml", count=3000)
    assert sum("-q" in sample.__key__ for sample in drawn) / len(drawn) == pytest.approx(0.2, abs=0.025)


def test_clicks_are_what_the_script_would_make(built, real_data):
    lines = [line.split("\t") for line in (real_data / "criteo/train.csv").read_text().splitlines()]
    dense = np.float32([[math.log(max(int(cell or 0), 0) + 1) for cell in line[1:14]] for line in lines])
    columns = []
    for index in range(14, 40):
        values = [str(int(line[index] or "0", 16) % 5000) for line in lines]
        ranked = sorted(((count, value) for value, count in Counter(values).items()), reverse=True)
        ids = {value: number for number, (_, value) in enumerate(ranked)}
        columns.append([ids[value] for value in values])
    shown = built.show(name="clicks")
    assert [row["sparse"] for row in shown] == np.transpose(columns).tolist()
    np.testing.assert_array_equal(np.float32([row["dense"] for row in shown]), dense)
    in_energon = sorted(energon(built.out / "clicks.yaml"), key=lambda sample: sample.__key__)
    for blocks in (
        [
            {name: block[f"{name}.npy"] for name in ("labels", "dense", "sparse")}
            for block in plain(built.shards("clicks"))
        ],
        [dict(zip(sample.__subflavors__["arrays"], sample.sequence, strict=True)) for sample in in_energon],
    ):
        parts = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        assert parts["labels"].tolist() == [int(line[0]) for line in lines]
        np.testing.assert_array_equal(parts["dense"], dense)
        np.testing.assert_array_equal(parts["sparse"].T, columns)


def test_a_second_run_computes_nothing_and_equals_a_run_from_nothing(built):
    assert built.computed() == {}
    assert built.published() == built.published_from_nothing()
