"""Data-Juicer's recipes, run as they are. `make bench` compares the results with Data-Juicer's own."""

import json
import shutil
import sys

import polars as pl
import pytest
import yaml

from dj_tests.assets.data_juicer.recipes import exported, recipe
from dj_tests.pages import real_pages
from dj_tests.project import docs

HEAD = "dataset_path: corpus.jsonl\nexport_path: out/clean.jsonl\n"


def test_the_web_recipe_runs_from_the_working_directory_and_converts(project, real_data):
    project.write("corpus.jsonl", [{"text": text, "n": n} for n, text in enumerate(real_pages())])
    theirs = real_data.parent / "recipes/data_juicer_web.yaml"
    said = project.shell("dj-assets", "run", theirs)
    assert "are in out/clean.jsonl" in said.out, said.err
    assert len(rows := exported(project)) == 3892  # As Data-Juicer 1.6.1 keeps.
    project.write("recipe.yaml", project.shell("dj-assets", "convert", theirs).out)
    project.delete("out/clean.jsonl")
    assert project.computed() == {"web/file": 1}
    assert exported(project) == rows


def test_rows_keep_their_fields_and_their_order_and_gain_none(project):
    rows = [{"content": f" Page {n}\t", "text": n, "id": 2**60 + n, "meta": {"tags": ["é"]}} for n in range(40)]
    for number in range(20):
        project.write(f"in/{number}.jsonl", rows[2 * number : 2 * number + 2])
    recipe(project, {"whitespace_normalization_mapper": None}, dataset_path="in", text_keys=["content"], np=1)
    assert project.run()["datasets"]["data"]["files"] == ["out/clean.jsonl"]
    assert exported(project) == [row | {"content": row["content"].strip()} for row in rows]
    assert project.computed() == {}
    project.write("out/clean.jsonl", "edited by mistake")
    assert project.computed() == {"data/file": 1}


def test_shards_keep_to_their_size_and_those_of_an_earlier_run_go(project):
    project.write("corpus.jsonl", rows := docs("a", 300))
    theirs = project.write("out/clean-00-of-99.jsonl", "")
    for size in (2000, 9000):
        recipe(project, export_shard_size=size)
        shutil.rmtree(project.out / "clean.dj-assets/.work", ignore_errors=True)
        project.build()
        assert exported(project, "out/clean-*.jsonl") == rows
        assert max(path.stat().st_size for path in project.out.glob("*.jsonl")) <= size
    assert sorted(path.name for path in project.out.glob("*-03.jsonl")) == [f"clean-0{n}-of-03.jsonl" for n in range(3)]
    assert theirs.exists()


@pytest.mark.parametrize("shortest", [0, 1000])
@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_json_and_parquet_are_written_even_with_no_rows(project, suffix, shortest):
    rows = [{"text": "a\nb", "late": None}, {"text": "c", "late": 1.5}]
    project.write("corpus.jsonl", rows)
    recipe(project, {"text_length_filter": {"min_len": shortest}}, export_path=f"out [1]/clean.{suffix}")
    project.build()
    content = (project.folder / f"out [1]/clean.{suffix}").read_bytes()
    assert (json.loads(content) if suffix == "json" else pl.read_parquet(content).to_dicts()) == rows[: 2 - shortest]


def test_an_export_on_another_file_system_is_written(project, tmp_path_factory):
    project.write("corpus.jsonl", rows := docs("a", 3))
    elsewhere = f"/dev/shm/dj-assets-{tmp_path_factory.mktemp('x').name}-{id(rows)}"
    project.recipe({"web": {"source": "corpus.jsonl", "export": {"file": "rows.jsonl"}}}, output=elsewhere)
    try:
        project.build()
    finally:
        shutil.rmtree(elsewhere)
    assert exported(project, "rows.jsonl") == rows


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("./in/a.jsonl", "in/a.jsonl is one of the files that the recipe reads"),
        ("real.jsonl", "in/link.jsonl is one of the files that the recipe reads"),
        ("eval.jsonl", "eval.jsonl is one of the files that the recipe reads"),
        ("in/new.jsonl", 'the next run would read it as one of the files of "web"'),
        ("out/.replies/a.jsonl", "{out}/.replies/a.jsonl is among the output's own files"),
        ("./other.jsonl", '"copy" is exported to the same file'),
    ],
)
def test_nothing_that_the_recipe_reads_or_writes_is_exported_over(project, target, message):
    for name in ("in/a.jsonl", "real.jsonl", "eval.jsonl"):
        project.write(name, docs(name, 3))
    (project.folder / "in/link.jsonl").symlink_to("../real.jsonl")
    web = {"source": "in", "filter": [{"decontaminate": {"against": "eval.jsonl"}}], "export": {"file": target}}
    project.recipe({"web": web, "copy": {"from": "web", "export": {"file": "other.jsonl"}}})
    assert f"datasets.web.export.file: {message.format(out=project.out)}" in project.cli("run").err
    assert not project.out.exists()


def test_parquet_is_readable_with_huge_integers_and_empty_objects(project):
    import pyarrow.parquet as pq

    project.write("corpus.jsonl", [{"text": "a", "hash": 2**64 - 1, "meta": {}}])
    recipe(project, export_path="clean.parquet")
    project.build()
    assert pq.read_table("clean.parquet").to_pylist() == [{"text": "a", "hash": str(2**64 - 1), "meta": "{}"}]


def test_settings_are_read_as_data_juicer_reads_them(project):
    project.write("in/a.jsonl", [{"text": "a <b> b"}])
    project.write("in/notes.md", "Not data.")
    bounds = {"text_length_filter": {"min_len": 0, "max_len": float("inf")}}
    words = {"words_num_filter": {"min_num": 0, "max_num": "1e6"}}
    tags = {"clean_email_mapper": {"pattern": r"\<b\>", "repl": "#"}}
    recipe(project, tags, bounds, words, dataset_path="in", suffixes=[".jsonl", "csv"], encrypt_before_export=False)
    project.build()
    assert exported(project) == [{"text": "a # b"}]


def test_the_qa_recipe_runs_as_it_is(project, real_data, model):
    theirs = (real_data.parent / "recipes/data_juicer_qa.yaml").read_text()
    project.write("recipe.yaml", theirs.replace(":8000/", f":{model.server_port}/"))
    project.write("passages.jsonl", [{"text": "A passage.", "id": 7}])
    model.answer = lambda passage: "".join(f"Human: Why {n}?\nAssistant: Because {n}.\n" for n in range(5))
    project.run()
    expected = [{"id": 7, "query": f"Why {n}?", "response": f"Because {n}."} for n in range(3)]
    assert (exported(project, "out/qa.jsonl"), model.requests[0]["model"]) == (expected, "Qwen2.5-72B-Instruct")


def test_operators_after_a_deduplicator_run_after_it(project):
    project.write("corpus.jsonl", [{"text": text} for text in ("a@b.cc one", "one ", " one", "1 ONE", "two")])
    second = {"document_deduplicator": {"lowercase": True, "ignore_non_character": True}}
    recipe(project, "document_deduplicator", "clean_email_mapper")
    project.build()
    assert [row["text"] for row in exported(project)] == [" one", "one ", "1 ONE", "two"]
    recipe(project, "document_deduplicator", "clean_email_mapper", second)
    project.build()
    assert [row["text"] for row in exported(project)] == [" one", "two"]
    assert [row["_line"] for row in project.show("--rejected", name="data")] == [3, 2, 4]


def test_word_lists_come_from_the_named_folder(project):
    project.write("corpus.jsonl", [{"text": "Darn it"}, {"text": "Mist und Dreck"}])
    project.write("lists/flagged_words.json", json.dumps({"en": ["darn"], "de": ["mist"]}))
    recipe(project, {"flagged_words_filter": {"flagged_words_dir": "lists"}})
    project.build()
    assert exported(project) == [{"text": "Mist und Dreck"}]


def test_convert_renames_the_settings_and_says_where_scales_differ(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    minhash = {"tokenization": "character", "window_size": 7, "ignore_pattern": r"\p{P}", "num_proc": 4}
    recipe(project, {"perplexity_filter": {"lang": "en", "max_ppl": 900}}, {"document_minhash_deduplicator": minhash})
    printed = project.cli("convert").out
    dataset = yaml.safe_load(printed)["datasets"]["data"]
    assert dataset["filter"] == [{"perplexity": {"max_ppl": 900}}]
    assert dataset["dedup"] == {"near": {"unit": "character", "ngram": 7, "ignore": r"\p{P}", "threshold": 0.7}}
    warning = "recipe.yaml:4: process[0].perplexity_filter: its bounds were set for KenLM, and the scales differ"
    assert warning in printed
    assert warning in project.cli("check").err


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("process:\n- clean_links_mapper:\n- image_blur_mapper:", ":5: process[1].image_blur_mapper: dj-assets has no"),
        ("process:\n- word_num_filter:", 'Did you mean "words_num_filter"?'),
        ("process:\n- words_num_filter:\n    min_num: many", ':5: process[0].words_num_filter.min_num: found "many"'),
        ("process:\n- words_num_filter:\n    min_nun: 3", ":5: process[0].words_num_filter.min_nun: no setting is"),
        (
            "process:\n- document_simhash_deduplicator:\n    window_size: 0",
            ":5: process[0].document_simhash_deduplicator.window_size",
        ),
        ("process:\n- text_length_filter: {reversed_range: true}", "reversed_range: dj-assets has this only as false"),
        ("process:\n- random_selector: {text_key: title}", 'text_key: this operator works on "text"'),
        ("process:\n- random_selector: {select_ratio: half}", ":4: process[0].random_selector.select_ratio: found"),
        ("process:\n- random_selector: {select_ratio: 3}", "select_ratio: write a share above 0% and up to 100%"),
        ("process:\n- topk_specified_field_selector: {topk: 3}", '"field_key" is missing'),
        ("process:\n- range_specified_field_selector: {field_key: n, lower_rank: 3}", "give lower_percentile and"),
        ("process:\n- replace_content_mapper: {pattern: [a, '(?=b)']}", ":4: process[0].replace_content_mapper.patt"),
        ("process:\n- image_size_filter: {any_or_all: some}", "image_size_filter.any_or_all: no choice is called"),
        ("process:\n- llm_condition_filter: {condition: a, model_params: {api_key: b}}", "Put it in OPENAI_API_KEY"),
        ("validators: [{type: code}]", ':3: validators[0].type: no validator in dj-assets is called "code"'),
        ("process:\n- text_length_filter:\n  min_len: 3", ":4: process[0]: write one operator to an item"),
        ("np: lots", ':3: np: found "lots"'),
        ("keep_hashes_in_res_ds: true", ":3: keep_hashes_in_res_ds: dj-assets lacks this setting"),
        (
            "text_key: body",
            ':3: text_key: no setting that dj-assets takes is called "text_key". Did you mean "text_keys"',
        ),
        ("process: []", ':1: dataset_path: no file matches "corpus.jsonl"'),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_before_any_work(project, rest, message):
    project.write("recipe.yaml", HEAD + rest)
    said = project.cli("run")
    assert (said.code, project.out.exists()) == (2, False)
    assert message in said.err
