import json

import pytest

from dj_resources.errors import UserError
from dj_tests.loaders import energon
from dj_tests.project import click, docs

A, B = docs("a", 30), docs("b", 5)


def pool(project, models=None, b=None, **stages):
    project.write("one/a.jsonl", [{"id": n, **doc} for n, doc in enumerate(A)])
    project.write("two/a.jsonl", [{"id": n, **doc} for n, doc in enumerate([*B, A[20]])])
    a = {"source": {"path": str(project.folder / "one"), "id": "id", "piece_size": "500B"}}
    b = b or {"source": {"path": str(project.folder / "two"), "id": "id"}, "splits": {"val": "rest"}}
    project.recipe({"a": a, "b": b, "web": {"from": ["b", "a"], **stages}}, models=models or {})


def test_pooled_datasets_share_one_dedup_and_keep_their_splits_and_lines(project):
    pool(project, dedup="exact")
    assert project.run()["datasets"]["web"]["stages"]["pool"]["rows"] == 36
    [dropped] = project.show("--rejected")
    assert (dropped["_key"], dropped["_duplicate_of"], dropped["_line"]) == ("a-20", "b-5", 21)
    assert dropped["_file"].endswith("one/a.jsonl")
    assert sorted(s.text for s in energon(project.out / "web.yaml", "val")) == sorted(d["text"] for d in [*B, A[20]])
    assert len(project.samples()) == 29
    assert json.loads(project.cli("explain", "a-20", "--json").out)["stages"][-1]["duplicate_of"] == "b-5"


def test_a_change_in_one_member_pools_only_its_pieces(project):
    pool(project, splits={"test": "rest"})
    project.build()
    project.write("two/a.jsonl", [{"id": 1, "text": "new"}])
    assert "waits for b/ingest" in project.cli("status").out
    assert project.computed()["web/pool"] == 1
    assert len(project.samples(split="test")) == 31


def test_documents_pool_with_the_pairs_made_from_them(project, model):
    pool(project, {"m": model.settings}, b={"from": "a", "qa": {"model": "m"}}, dedup="exact")
    project.build()
    rows = project.show()
    assert [(row["_key"], row["_line"]) for row in (rows[29], rows[59])] == [("b-29-q0-0", 30), ("a-29", 30)]
    assert len(energon(project.out / "web.yaml")) == 60


def test_text_and_a_table_do_not_pool(project):
    project.write("day", click())
    pool(project, b={"source": {"path": "day", "format": "criteo"}})
    with pytest.raises(UserError, match='"a" has another kind of rows than "b"'):
        project.build()


def test_each_piece_of_a_pool_is_written_as_its_own_kind_of_rows(project, model):
    export = {"formats": ["jsonl"], "file": "all.jsonl"}
    pool(project, {"m": model.settings}, b={"from": "a", "qa": {"model": "m"}}, export=export)
    project.build()
    question, answer = "What does it say?", A[0]["text"]
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]

    samples = project.samples()
    assert samples["b-0-q0-0"]["json"]["messages"] == messages
    assert samples["a-0"] == {"txt": answer, "json": {"id": 0}}

    lines = [line for path in project.version().rglob("*.jsonl") for line in path.read_text().splitlines()]
    rows = {row["_key"]: row for row in map(json.loads, lines)}
    assert rows["b-0-q0-0"]["messages"] == messages
    assert rows["a-0"] == {"id": 0, "_key": "a-0", "text": answer}

    exported = [json.loads(line) for line in (project.folder / "all.jsonl").read_text().splitlines()]
    assert exported[0] == {"id": 0, "query": question, "response": answer}
    assert exported[len(A)] == {"id": 0, "text": answer}
