"""`dedup: semantic`: the search against an exact one, what is embedded when, and a real model."""

import csv
import json

import numpy as np
import pytest
import torch
import transformers

from dj_assets.stages.dedup.semantic import rows, search
from dj_resources.compute import Compute
from dj_resources.models.embedding import TextEmbedder
from dj_tests.embeddings import SMALL_MODEL, embedding_with
from dj_tests.pictures import encode, picture, write_rows

CAT = "The cat sat on the mat."
CAT_AGAIN = "The cat is sitting on the mat."
STOCKS = "Shares fell sharply on Monday."


def dedup(project, source="data", compute=None, **settings):
    project.dataset(source, compute, dedup={"semantic": {"model": SMALL_MODEL} | settings}, shards=False)
    project.build()
    text_by_key = {row["_key"]: row["text"] for row in project.show()}
    return {row["text"]: text_by_key[row["_duplicate_of"]] for row in project.show("--rejected")}


@pytest.fixture
def embedded():
    """A text is an angle in degrees, with anything after it. Gives the texts that have been embedded."""
    texts = []

    def embed(text):
        texts.append(text)
        angle = np.radians(float(text.split()[0]))
        return np.array([np.cos(angle), np.sin(angle)])

    with embedding_with(embed):
        yield texts


def write(project, name, *texts, **fields):
    project.write(
        name, [{"text": text} | {key: each[n] for key, each in fields.items()} for n, text in enumerate(texts)]
    )


def test_a_row_is_dropped_only_for_a_kept_row_that_it_is_close_to(project, embedded):
    """Each is 20 degrees from the next, a cosine of 0.94, and 0.77 from the one after."""
    write(project, "data/a.jsonl", "0", "20", "40", "60", "80", "41 again", "", " ")
    assert dedup(project) == {"20": "0", "60": "40", "41 again": "40"}
    assert [row["_similarity"] for row in project.show("--rejected")] == pytest.approx([0.9397, 0.9397, 1], abs=3e-4)
    assert "similarity: 0.939" in project.cli("explain", "data/a.jsonl:2").out
    assert project.cli("report", "--output", project.folder / "report.html").code == 0
    assert "with a cosine of 0.94" in (project.folder / "report.html").read_text()


def test_a_dataset_with_nothing_to_embed_keeps_its_rows(project, embedded):
    write(project, "data/a.jsonl", " ", " ")
    assert (dedup(project), project.texts(), embedded) == ({}, [" ", " "], [])


def test_a_pool_and_a_table(project, embedded):
    write(project, "a/a.jsonl", "0", "90")
    write(project, "b/a.jsonl", "1", "45")
    project.write("table.csv", "y,x,title\n1,2,10 a\n0,3,11 b\n1,4,80 c\n")
    table = {"path": "table.csv", "label": "y", "numeric": "x", "keep_fields": "title"}
    datasets = {
        "a": {"source": "a"},
        "b": {"source": "b"},
        "web": {"from": ["a", "b"], "dedup": {"semantic": {"model": SMALL_MODEL}}},
        "table": {"source": table, "dedup": {"semantic": {"model": SMALL_MODEL, "field": "title"}}},
    }
    project.recipe(datasets, spread_merges=True)
    project.build()
    assert project.texts("--rejected") == ["1"]
    assert [row["_line"] for row in project.show("--rejected", name="table")] == [3]


def test_a_threshold_of_one_drops_equal_embeddings(project, embedded):
    write(project, "data/a.jsonl", "33 a", "33 b", "34")
    assert dedup(project, threshold=1) == {"33 b": "33 a"}


def test_keep_per_field_and_against(project, embedded):
    write(
        project,
        "data/a.jsonl",
        "0",
        "1",
        "2",
        "90",
        score=[1, 5, None, 0],
        site=list("aaba"),
        title=["7", "", "8", "9"],
    )
    assert dedup(project, keep={"highest": "score"}) == {"0": "1", "2": "1"}
    assert dedup(project, per="site") == {"1": "0"}
    assert dedup(project, field="title") == {"2": "0", "90": "0"}
    write(project, "exam.jsonl", "91", "92")
    settings = {"model": SMALL_MODEL, "against": "exam", "keep": {"highest": "score"}}
    project.recipe({"web": {"source": "data", "dedup": {"semantic": settings}}, "exam": {"source": "exam.jsonl"}})
    project.build()
    assert (project.texts(), project.texts(name="exam")) == (["1"], ["91", "92"])
    assert [row["_duplicate_in"] for row in project.show("--rejected")] == [None, None, "exam"]


def test_one_caption_under_two_images_makes_no_duplicate(project, embedded):
    write_rows(project, {"0": encode(picture(1)), "1": encode(picture(2)), "2": encode(picture(1))})
    assert dedup(project, "data/a.jsonl") == {"2": "0"}
    assert dedup(project, "data/a.jsonl", field="text") == {"1": "0", "2": "0"}


def test_nothing_is_embedded_twice(project, embedded):
    def newly_embedded(**settings):
        embedded.clear()
        dedup(project, **settings)
        return sorted(embedded)

    for number in range(1, 30):
        write(project, f"data/{number}.jsonl", f"{number} a", f"{number} b", f"{number} a")
    assert len(newly_embedded()) == 58
    assert newly_embedded(threshold=0.99) == newly_embedded(per="text") == []
    assert project.cli("gc", "--delete").code == 0
    for number in (0, 30, 31, 32):
        write(project, f"data/{number}.jsonl", f"{number} new")
    project.delete("data/1.jsonl")
    write(project, "data/2.jsonl", "2 b", "2 edited")
    assert newly_embedded() == ["0 new", "2 edited", "30 new", "31 new", "32 new"]


def test_the_search_in_cells_agrees_with_an_exact_one_however_it_is_run(project, monkeypatch):
    chance = np.random.default_rng(1)
    topics = chance.normal(size=(1500, 48))
    vectors = topics[chance.zipf(1.3, 4000) % 1500] + chance.normal(scale=0.3, size=(4000, 48))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T
    kept = []
    for row in range(len(vectors)):
        if not (cosines[row, kept] >= 0.9).any():
            kept.append(row)

    monkeypatch.setattr(rows, "MAX_ROWS_IN_ONE_CELL", 100)
    monkeypatch.setattr(search, "BLOCK_ROWS", 128)
    with embedding_with(lambda text: vectors[int(text)]):
        for start in range(0, 4000, 1000):
            write(project, f"data/{start}.jsonl", *map(str, range(start, start + 1000)))
            found = dedup(project) if start >= 2000 else {}
        project.out.rename(project.folder / "earlier")
        assert dedup(project, {"path": "data", "piece_size": "5KB"}, {"workers": 1, "memory": "1MB"}) == found
    assert min(cosines[int(row), int(survivor)] for row, survivor in found.items()) > 0.9 - 5e-4
    assert len(set(map(int, found)) ^ (set(range(4000)) - set(kept))) < 0.03 * len(found)


@pytest.fixture(scope="module")
def embedder():
    return TextEmbedder(SMALL_MODEL, None, 512, Compute())


def test_an_embedding_is_the_mean_of_the_models_tokens_whatever_its_batch(embedder, real_data):
    with (real_data / "pairs/stsb-en-dev.csv").open(newline="") as file:
        texts = [row[0] for row in csv.reader(file)][::50]
    together = np.array(embedder.embed(texts))
    assert together[:5] == pytest.approx(np.array([embedder.embed([text])[0] for text in texts[:5]]), abs=1e-5)
    inputs = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)(texts[0], return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(SMALL_MODEL)(**inputs).last_hidden_state.mean(1)
    assert torch.cosine_similarity(expected, torch.tensor(together[:1])).item() == pytest.approx(1, abs=1e-5)


def test_a_real_model_finds_paraphrases_and_leaves_what_it_cannot_judge(project):
    def chat(question):
        turns = [
            ("system", "Answer politely, and in whole sentences. " * 80),
            ("user", question),
            ("assistant", "Yes."),
        ]
        return {"messages": [{"role": role, "content": content} for role, content in turns]}

    thai = ["แมวนั่งอยู่บนเสื่อ", "หุ้นร่วงลงอย่างหนักในวันจันทร์"]
    header = "Home, news, sport, weather, contact us and sign in. " * 18
    pages = [header + "Tomatoes want sun and water. " * 40, header + "The striker scored a late goal. " * 40]
    project.write(
        "data/a.jsonl",
        [*({"text": t} for t in (CAT, STOCKS, CAT_AGAIN, *thai, *pages)), chat("Is it Friday?"), chat("Do owls fly?")],
    )
    assert dedup(project, threshold=0.85) == {CAT_AGAIN: CAT}
    assert '2 of the rows of "web" are compared with no other' in project.warnings()[0]


def test_a_model_whose_embeddings_would_be_wrong_is_refused(project):
    config = transformers.BertConfig(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.BertModel(config).save_pretrained(project.folder / "model")
    transformers.AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained(project.folder / "model")
    project.write("model/modules.json", json.dumps([{"type": "sentence_transformers.models.Dense", "path": "2"}]))
    write(project, "data/a.jsonl", CAT)
    project.dataset(dedup={"semantic": {"model": "./model"}})
    error = project.cli("run", "--no-dagster").err
    assert "recipe.yaml:" in error and "has a module Dense, which is not supported" in error
