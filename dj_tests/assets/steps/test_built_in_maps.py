"""The maps `rename`, `drop`, `template` and `chunk`."""

import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from dj_resources.errors import UserError

CHAT = {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}], "n": 1}
PIXEL = b"GIF89a\x01\x00\x01\x00\x00\x00\x00;"


def exported(project, rows, *maps, source="data"):
    project.write("data/a.jsonl", rows)
    project.dataset(source, steps=[{"map": each} for each in maps], export={"file": "all.jsonl"})
    project.build()
    return [json.loads(line) for line in (project.folder / "all.jsonl").read_text().split("\n")[:-1]]


def test_rename_moves_values_of_any_type_and_can_swap(project):
    rows = [{"text": "t", "a": 'q"\n', "b": [1, {"x": None}], "meta": {"url": "u", "k": 2**70}}, {"text": "u", "a": 1}]
    assert exported(project, rows, {"rename": {"a": "b", "b": "a", "meta.url": "url"}}) == [
        {"text": "t", "b": 'q"\n', "a": [1, {"x": None}], "meta": {"k": 2**70}, "url": "u"},
        {"text": "u", "b": 1},
    ]


def test_drop_removes_nested_and_dotted_fields(project):
    rows = [{"text": "t", "html": "<p>", "meta": {"ip": 1, "k": 2}}, {"text": "u", "meta.ip": 3, "html": None}]
    assert exported(project, rows, {"drop": ["html", "meta.ip"]}) == [{"text": "t", "meta": {"k": 2}}, {"text": "u"}]


def test_a_template_reads_the_row_as_it_was_and_expands_no_value(project):
    rows = [{"text": "{title}", "title": "T", "meta": {"year": 2024}}, {"text": "body"}]
    templates = {"text": "{title} {{{meta.year}}}: {text}", "original": "{text}", "origin": "web"}
    first, second = exported(project, rows, {"template": templates})
    assert first == rows[0] | {"text": "T {2024}: {title}", "original": "{title}", "origin": "web"}
    assert second["text"] == " {}: body"


def test_a_new_text_replaces_all_the_fields_that_the_old_one_was_joined_from(project):
    source = {"path": "data", "text": ["title", "body"]}
    rows = [{"title": "T", "body": "B"}]
    assert exported(project, rows, {"template": {"text": "é {text}"}}, source=source) == [
        {"title": "é T\n\nB", "body": None}
    ]
    assert [row["title"] for row in exported(project, rows, {"chunk": {"max_chars": 2}}, source=source)] == ["T", "B"]


def test_chunks_end_with_paragraphs_or_sentences_and_lose_no_word(project):
    text = (
        "First one. Second one.\n\nThird, which is a good deal longer than the limit allows. 河水上涨。磨坊泡在水里。"
    )
    rows = exported(project, [{"text": text, "n": 1}, {"text": ""}], {"chunk": {"max_chars": 25}})
    *chunks, empty = [row["text"] for row in rows]
    assert chunks[0] == "First one. Second one."
    assert max(map(len, chunks)) <= 25
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert (empty, rows[1]["n"]) == ("", 1)


def test_chunks_by_tokens_overlap(project):
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    project.write("tokenizer.json", tokenizer.to_str())
    chunk = {"max_tokens": 3, "overlap": 1, "tokenizer": "tokenizer.json"}
    assert [row["text"] for row in exported(project, [{"text": "a b c d e"}], {"chunk": chunk})] == ["a b c", "c d e"]


def test_markdown_is_split_before_a_heading(project):
    rows = exported(project, [{"text": "# A\n\none\n\n# B\n\ntwo two"}], {"chunk": {"max_chars": 16, "markdown": True}})
    assert [row["text"] for row in rows] == ["# A\n\none", "# B\n\ntwo two"]


def test_each_chunk_has_its_documents_media_also_in_a_pool(project):
    project.write("data/p.gif", PIXEL)
    project.write("data/a.jsonl", [{"text": "none"}, {"text": "one two", "image": "p.gif"}])
    chunks = {"source": "data/a.jsonl", "steps": [{"map": {"chunk": {"max_chars": 4}}}]}
    project.recipe({"chunks": chunks, "whole": {"source": "data/a.jsonl"}, "web": {"from": ["chunks", "whole"]}})
    project.build()
    assert [row["_line"] for row in project.show()] == [1, 2, 2, 1, 2]
    assert sum(shard.read_bytes().count(PIXEL) for shard in project.shards()) == 3


@pytest.mark.parametrize("edit", [{"chunk": {"max_chars": 5}}, {"template": {"text": "{n}"}}, {"drop": "response"}])
def test_a_conversation_is_not_split_or_put_at_odds_with_its_text(project, edit):
    with pytest.raises(UserError, match=r"data/a.jsonl:2 is a conversation"):
        exported(project, [{"text": "plain"}, CHAT], edit)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"rename": {"body": "text"}}, "use template"),
        ({"drop": "text"}, "a part of the row itself"),
        ({"rename": {"a": "c", "b": "c"}}, 'two fields would be called "c"'),
        ({"template": {"a": "{b"}}, "a brace has no partner"),
        ({"template": {"a": '{"k": 1}'}}, "a brace itself as {{"),
        ("chunk", "give either max_chars or max_tokens"),
        ({"chunk": {"max_tokens": 5}}, "go together"),
        ({"chunk": {"max_chars": 5, "overlap": 5}}, "no room for new text"),
        ("renam", 'Did you mean "rename"?'),
    ],
    ids=str,
)
def test_check_refuses(project, edit, words):
    project.dataset(steps=[{"map": edit}])
    assert words in project.cli("check").err


def test_a_null_is_renamed_like_any_value(project):
    rows = [{"text": "t", "old": None, "new": 1}, {"text": "u", "old": 2}, {"text": "v", "new": 3}]
    assert [row["new"] for row in exported(project, rows, {"rename": {"old": "new"}})] == [None, 2, 3]


def test_a_blend_that_excludes_an_id_excludes_its_chunks(project):
    project.write("data/a.jsonl", [{"id": key, "text": "one two"} for key in ("a.b", "a.b-more", "c")])
    web = {"source": {"path": "data", "id": "id"}, "steps": [{"map": {"chunk": {"max_chars": 3}}}]}
    member = {"dataset": "web", "exclude": ["a.b", "c-m1"]}
    project.recipe({"web": web}, blends={"mix": {"train": {"blend_epochized": [member]}, "export": "jsonl"}})
    assert project.warnings() == []
    lines = [line for path in project.version("mix").rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert sorted(json.loads(line)["_key"] for line in lines) == ["a%2Eb-more-m0", "a%2Eb-more-m1", "c-m0"]
