"""Data-Juicer's selectors, statistics, validators and operators that ask a model, as steps."""

import json

import pytest
import regex
import yaml

from dj_tests.assets.data_juicer.recipes import exported, recipe, run, texts

NUMBERED = [{"text": "x" * (n + 1), "meta": {"n": n * 7 % 20, "tag": "ab"[n % 2]}} for n in range(20)]
TOP = "topk_specified_field_selector"
RANGE = "range_specified_field_selector"


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        (TOP, {"top_ratio": 0.2}, range(16, 20)),
        (TOP, {"top_ratio": 0.2, "topk": 3, "reverse": False}, range(3)),
        (RANGE, {"lower_percentile": 0.25, "upper_percentile": 0.6}, range(5, 12)),
        (RANGE, {"lower_rank": 2, "upper_rank": 5}, range(2, 5)),
        ("specified_numeric_field_filter", {"max_value": 1}, range(2)),
        ("specified_field_filter", {"target_value": [3, 4]}, [3, 4]),
        ("tags_specified_field_selector", {"field_key": "meta.tag", "target_tags": ["b"]}, range(1, 20, 2)),
    ],
)
def test_rows_are_chosen_by_a_field(project, name, settings, expected):
    rows = run(project, NUMBERED, {name: {"field_key": "meta.n"} | settings})
    assert rows == [row for row in NUMBERED if row["meta"]["n"] in expected]


def test_a_selector_reads_a_statistic_in_its_turn_and_the_export_does_not_have_it(project):
    longest = {TOP: {"field_key": "__dj__stats__.text_len", "topk": 4}}
    cut = {"replace_content_mapper": {"pattern": ["x{10}", "x"], "repl": ["", "y"]}}
    rows = run(project, NUMBERED, {"text_length_filter": {"max_len": 15}}, cut, longest, "document_deduplicator")
    assert rows == [NUMBERED[n] | {"text": "y" * (n - 9)} for n in range(11, 15)]
    assert len(run(project, NUMBERED, {"random_selector": {"select_ratio": 0.5, "select_num": 7}})) == 7


def test_statistics_are_kept_as_they_were_when_each_filter_ran(project):
    rows = [{"text": "The mill stood in the water. \n", "lang": "theirs", "__dj__stats__": {"old": 1}}, {"text": "No"}]
    process = ["text_length_filter", "whitespace_normalization_mapper", {"words_num_filter": {"min_num": 1}}]
    process += ["text_length_filter", {"language_id_score_filter": {"min_score": 0}}]
    [row] = run(project, rows, *process, keep_stats_in_res_ds=True)
    assert 0.5 < row["__dj__stats__"].pop("lang_score") <= 1
    statistics = {"old": 1, "lang": "en", "num_words": 6, "text_len": 30}
    assert row == {"text": "The mill stood in the water.", "lang": "theirs", "__dj__stats__": statistics}

    converted = project.cli("convert").out
    kinds = [next(iter(step)) for step in yaml.safe_load(converted)["datasets"]["data"]["steps"]]
    assert kinds == ["filter", "annotate", "filter", "annotate", "map", "map"]


def test_an_operator_works_on_the_field_that_its_text_key_names(project):
    rows = [{"text": f"a@b.cc {n}", "title": title} for n, title in enumerate(["x a@b.cc", "x ", "y"])]
    process = [{name: {"text_key": "title"}} for name in ("clean_email_mapper", "document_deduplicator")]
    assert run(project, rows, *process) == [{"text": "a@b.cc 0", "title": "x "}, rows[2]]


def test_a_folder_of_source_code_is_read_a_file_to_a_row(project):
    files = {"a.py": "# Copyright\nimport b\n", "lib/b.c": "/* Copyright */int b;", "Makefile": "all:", "c.xml": "<a/>"}
    for name, content in files.items():
        project.write(f"code/{name}", content)
    project.write("code/lib/b.o", b"\0\1")
    suffixes = {"suffix_filter": {"suffixes": [".py", ".c", "Makefile"]}}
    recipe(project, "clean_copyright_mapper", suffixes, dataset_path="code", export_path="out/clean")
    warnings = project.cli("check").err
    assert "export_path: this has no ending, so out/clean.jsonl is written" in warnings
    assert 'only source code and plain text are read, which leaves out 1 of the files, such as ".o".' in warnings
    project.build()
    assert sorted(texts(exported(project))) == ["all:", "import b\n", "int b;"]

    project.write("code/rows.jsonl", [{"text": "More bytes than all the code. " * 9}])
    assert "format" not in project.cli("convert").out


@pytest.mark.parametrize(
    ("process", "settings", "code", "message"),
    [
        ([], {"dataset_path": "corpus.jsonl a.tex b.py"}, 2, '"corpus.jsonl" has rows, and a file of source code'),
        (["image_size_filter", {"image_shape_filter": {"image_key": "pics"}}], {}, 2, "Use one image_key in a recipe"),
        ([{"tags_specified_field_selector": {"field_key": "a", "target_tags": []}}], {}, 2, "would keep no row"),
        ([{"remove_specific_chars_mapper": {"chars_to_remove": ""}}], {}, 2, "chars_to_remove: this is empty"),
        ([{"llm_quality_score_filter": {"text_key": "title"}}], {}, 2, "the fields that input_keys names"),
        ([{"replace_content_mapper": {"pattern": ["a", r"\d+$"]}}], {}, 0, "here $ matches only at the text's very"),
        (["text_length_filter", {TOP: {"field_key": "__dj__stats__.text_length", "topk": 1}}], {}, 0, '"text_len"?'),
    ],
)
def test_check_names_what_would_give_another_result(project, process, settings, code, message):
    project.write("corpus.jsonl", [{"text": "a"}])
    recipe(project, *process, **settings)
    said = project.cli("check")
    assert (said.code, message in said.err) == (code, True), said.err


def test_patterns_mean_what_they_do_in_python(project):
    patterns = [r"{{.*?}}", r"[[\]]", r"\d\Z", r"x{,2}y", r"[a&&b$]", r"\<p\>", r"(?m)z$", r"\$\w{2}"]
    text = expected = "{{t}} [1] xxxy a&b <p> $cd z\n2 3"
    for pattern in patterns:
        expected = regex.sub(pattern, "1e5", expected)
    no_words = {"remove_words_with_incorrect_substrings_mapper": {"substrings": []}}
    rows = run(project, [text], {"replace_content_mapper": {"pattern": patterns, "repl": "1e5"}}, no_words)
    assert (texts(rows), project.cli("check").err) == ([expected], "")


def test_a_selector_reads_the_text_by_its_name_in_the_source(project):
    rows = [{"title": "3"}, {"title": "20"}]
    assert run(project, rows, {TOP: {"field_key": "title", "topk": 1}}, text_keys="title") == rows[1:]


def test_characters_are_removed_as_they_are_and_long_texts_are_cut(project):
    removal = {"remove_specific_chars_mapper": {"chars_to_remove": ["^", "]", "-", "é"]}}
    rows = run(project, ["a^b-]é c\n\nsecond"], removal, {"text_chunk_mapper": {"max_len": 8}})
    assert texts(rows) == ["ab c", "second"]


def test_validators_set_aside_the_rows_that_fail_them(project):
    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
    rows = [{"messages": turns, "id": 1}, {"messages": turns * 2, "id": 2}, {"messages": turns}]
    validators = [{"type": "swift_messages", "max_turns": 3}, {"type": "required_fields", "required_fields": ["id"]}]
    assert run(project, rows, validators=validators, text_keys="messages") == rows[:1]
    assert [row["_reason"] for row in project.show("--rejected", name="data")] == ["turn_count", "field"]


def test_a_models_verdicts_drop_rows_and_are_kept(project, model, monkeypatch):
    def answer(prompt):
        request = json.dumps(model.requests[-1])
        return json.dumps({"verdict": "cat" in request if "condition" in request else 0.8 - 0.6 * ("bad" in request)})

    model.answer = answer
    monkeypatch.setenv("OPENAI_BASE_URL", model.settings["url"])
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    server = {"url": model.settings["url"], "concurrency": 1}
    condition = {"llm_condition_filter": {"condition": "It is about {pets}.", **server}}
    rows = run(project, ["A cat.", "A car.", "A bad cat."], condition, {"llm_quality_score_filter": server})
    assert rows == [{"text": "A cat."}]
    assert "It is about {pets}." in json.dumps(model.requests[0])

    rows = run(project, ["One cat."], "llm_difficulty_score_filter", keep_stats_in_res_ds=True)
    assert rows == [{"text": "One cat.", "__dj__stats__": {"llm_difficulty_score": 0.8}}]
    assert (model.requests[-1]["model"], model.keys[-1]) == ("gpt-4o", "Bearer secret")


def test_a_models_replies_go_into_the_fields_that_the_operators_name(project, model):
    model.answer = lambda prompt: f"reply {len(model.requests)}"
    task = {"task_sentence": "Change a word.", "text_key": "caption", "text_key_second": "changed", "top_p": 0.9}
    process = [{"sentence_augmentation_mapper": task | model.settings}]
    process += [{f"optimize_{part}_mapper": dict(model.settings)} for part in ("query", "response")]
    rows = run(project, [{"text": "Kept", "caption": "A cat", "query": "Why?", "response": "So."}], *process)
    assert rows == [
        {"text": "Kept", "caption": "A cat", "changed": "reply 1", "query": "reply 2", "response": "reply 3"}
    ]
    first, _, last = model.requests
    assert (first["messages"][0]["content"], first["top_p"]) == ("Change a word.\n\nA cat", 0.9)
    assert last["messages"][0]["content"].startswith("Question:\nreply 2\n\nAnswer:\nSo.")
