import json

import pytest


def export(project, **stages):
    source = {"path": "data", "text": ["prompt", "chosen", "rejected"]}
    project.dataset(source, export={"file": "clean.jsonl", "formats": ["jsonl"]}, **stages)
    project.build()
    return [json.loads(line) for line in (project.folder / "clean.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("stages", [{}, {"filter": ["mask_emails"], "dedup": "exact"}], ids=["plain", "filtered"])
def test_a_file_has_each_field_that_the_text_was_joined_from(project, stages):
    rows = [
        {"n": 1, "prompt": "Größe?\n\nOder 😀?", "chosen": "4", "rejected": "5"},
        {"n": 2, "prompt": "", "chosen": None, "rejected": "6"},
    ]
    project.write("data/a.jsonl", rows)
    assert export(project, **stages) == rows
    assert project.texts() == ["Größe?\n\nOder 😀?\n\n4\n\n5", "6"]
    [lines] = project.version().glob("jsonl/train/*")
    assert json.loads(lines.read_text().splitlines()[0]).keys() == {"n", "_key", "text"}


def test_each_field_is_cleaned(project):
    project.write("data/a.jsonl", [{"prompt": "Who   is it?", "rejected": "Ask  kim@example.com"}])
    exported = export(project, filter=["mask_emails", "normalize_whitespace"])
    assert exported == [{"prompt": "Who is it?", "chosen": None, "rejected": "Ask <EMAIL>"}]


def test_each_member_of_a_pool_keeps_its_own_fields(project):
    rows = {"a": {"text": "Plain"}, "b": {"title": "T", "body": "B"}, "c": {"q": "Q", "a": "A", "hint": "H"}}
    datasets = {}
    for name, row in rows.items():
        project.write(f"{name}.jsonl", [row])
        datasets[name] = {"source": {"path": f"{name}.jsonl", "text": list(row)}}
    project.recipe(datasets | {"all": {"from": list(rows), "export": {"file": "clean.jsonl", "formats": ["parquet"]}}})
    project.build()
    lines = (project.folder / "clean.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == list(rows.values())
