from contextlib import chdir

import pytest

from dj_assets.stages.dedup.report import panel as dedup_panel
from dj_tests.assets.report.reading import report
from dj_tests.project import click, docs

HOSTILE = "</div></title></style><script>alert(1)</script><img src=\"x\" onerror='y'> &amp; {{ 7 * 7 }}"
LONG = " ".join(f"word{n}" for n in range(300))


def stored(project):
    return {path: path.stat().st_mtime_ns for path in project.out.rglob("*")}


def test_users_text_stays_text_and_the_page_loads_nothing(project, model):
    model.answer = lambda passage: HOSTILE if "odd" in passage else f"Question: {HOSTILE}?\nAnswer: {HOSTILE}"
    rows = [{"text": text, "tag": HOSTILE} for text in (HOSTILE, HOSTILE, "odd \x1b[31m \u202e \x00")]
    project.write('data/<i>"a.jsonl', [*rows, {"text": HOSTILE + "!", "tag": "<u>"}])
    project.write("data/b.jsonl", f'{{"text": "fine", "tag": "x"}}\n{HOSTILE}\n')
    project.write("table.jsonl", [{HOSTILE: "a"}])
    datasets = {
        "web": {"source": "data", "filter": [{"field": {"name": "tag", "one_of": HOSTILE}}], "dedup": "exact"},
        "pairs": {"from": "web", "qa": {"model": "m"}, "vocabulary": {"bpe_size": 400}},
        "table": {"source": {"path": "table.jsonl", "categorical": [HOSTILE]}, "vocabulary": {}},
    }
    project.recipe(datasets, models={"m": model.settings})
    project.build()
    page = report(project)
    assert not {"script", "img", "u", "link", "iframe"} & {node.tag for node in page.walk()}
    assert not [name for node in page.walk() for name in node.attributes if name == "src" or name.startswith("on")]
    assert "url(" not in page.all("style")[0].raw and "@import" not in page.all("style")[0].raw
    assert page.at("at-web-ingest").examples == [("", "data/b.jsonl:2", HOSTILE)]
    assert page.at("at-web-dedup").examples[0] == ("survivor of 2", 'data/<i>"a.jsonl:1', HOSTILE)
    assert page.chart("value").bars[HOSTILE] == {"kept": 3}
    assert page.at("at-pairs-qa").examples == [("", 'data/<i>"a.jsonl:3', HOSTILE)]
    assert r"odd \x1b[31m \u202e \x00" in page.at("at-pairs-qa").text
    assert page.at("at-pairs-funnel").rows == [["from web", "2"], ["qa", "1", "1", "50.0%"]]
    assert page.at("at-table-vocabulary").rows[0][0] == HOSTILE


def test_before_any_run_it_says_so_and_computes_nothing(project, model):
    project.write("data/a.jsonl", docs("a", 3))
    web = {"source": "data", "qa": {"model": "m"}, "filter": "length", "dedup": "near", "vocabulary": {"bpe_size": 300}}
    project.recipe({"web": web}, models={"m": model.settings}, blends={"mix": {"train": {"dataset": "web"}}})
    page = report(project)
    assert page.at("stale").text.startswith("Stale: web, mix.")
    assert page.at("at-web-stale").rows[0] == ["ingest", "1 of 1", "not computed yet"]
    assert not project.out.exists() and not model.requests
    assert "stale in web, mix" in project.cli("report").err


def test_stale_results_are_left_out_and_the_store_is_untouched(project):
    source = {"path": "data", "pack_under": 0}
    project.write("data/a.jsonl", [{"text": text} for text in ("a", "first", "first")])
    project.write("data/b.jsonl", [{"text": "b"}, {"text": "superseded"}])
    project.dataset(source, filter=[{"length": {"min_chars": 2}}], dedup="exact")
    project.build()
    assert not report(project).has("stale")

    project.write("data/b.jsonl", [{"text": "new"}])
    before, page = stored(project), report(project)
    assert stored(project) == before
    assert page.at("at-web-stale").rows[0] == ["ingest", "1 of 2", "changed: data/b.jsonl"]
    funnel = [["ingest 1 of 2 pieces", "3"], ["length 1 of 2 pieces", "2", "1", "33.3%"], ["dedup stale"]]
    assert page.at("at-web-funnel").rows == funnel
    assert "superseded" not in page.text and not page.has("at-web-dedup") and not page.has("at-web-splits")

    project.build()
    project.dataset(source, filter=[{"length": {"min_chars": 4}}], dedup="exact")
    page = report(project)
    assert page.at("at-web-stale").rows[0] == ["filter", "2 of 2", "filter.length.min_chars changed from 2 to 4"]
    assert not page.all("signal")


def test_clusters_are_counted_across_pieces_and_beyond_memory(project, monkeypatch):
    monkeypatch.setattr(dedup_panel, "SORT_BYTES", 2000)
    texts = ["twelve"] * 12 + ["three"] * 3 + [f"pair {n}" for n in range(40)] * 2 + ["alone"]
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.dataset({"path": "data", "piece_size": "200B"}, dedup="exact")
    project.build()
    dedup = report(project).at("at-web-dedup")
    assert dedup.rows == [["2", "40", "40"], ["3", "1", "2"], ["10 to 99", "1", "11"]]
    clusters = [cluster.examples for cluster in dedup.all("cluster")]
    copies = [("set aside", f"data/a.jsonl:{line}", "The same text.") for line in (2, 3)]
    assert clusters[0] == [("survivor of 12", "data/a.jsonl:1", "twelve"), *copies]
    assert len({survivor for survivor, *_ in clusters}) == 10


def test_a_near_duplicate_is_shown_by_its_difference_from_another_datasets_row(project):
    project.write("test.jsonl", [{"text": "Something else"}, {"text": LONG}])
    project.write("data/a.jsonl", [{"text": LONG.replace("word150 ", "changed ")}, {"text": LONG.replace(" ", "\n")}])
    project.recipe(
        {"test": {"source": "test.jsonl"}, "web": {"source": "data", "dedup": {"near": {"against": "test"}}}}
    )
    project.write("data/b.jsonl", docs("b", 1))
    project.build()
    [cluster] = report(project).all("cluster")
    assert cluster.examples[0][:2] == ("survivor of 3, in test", "test.jsonl:2")
    assert [node.text for node in (*cluster.all("del"), *cluster.all("ins"))] == ["word150", "changed"]
    assert cluster.examples[2][2] == "The same, apart from whitespace."


def test_a_dataset_that_only_dedups_its_parent_shows_the_survivor(project):
    project.write("data/a.jsonl", [{"text": text} for text in ("other", "twice", "twice")])
    project.recipe({"raw": {"source": "data"}, "web": {"from": "raw", "dedup": "exact"}})
    project.build()
    [cluster] = report(project).all("cluster")
    assert cluster.examples[0] == ("survivor of 2", "data/a.jsonl:2", "twice")


def test_pooled_rows_are_traced_to_their_own_files(project):
    project.write("a.jsonl", docs("a", 30))
    project.write("b.jsonl", [*docs("b", 2), docs("a", 30)[25]])
    a = {"source": {"path": "a.jsonl", "piece_size": "500B"}}
    project.recipe({"a": a, "b": {"source": "b.jsonl"}, "web": {"from": ["a", "b"], "dedup": "exact"}})
    project.build()
    page = report(project)
    assert page.at("at-web-funnel").rows == [["from a, b", "33"], ["dedup", "32", "1", "3.0%"]]
    assert [place for _, place, _ in page.at("at-web-dedup").examples] == ["a.jsonl:26", "b.jsonl:3"]


@pytest.mark.parametrize("unknown", ["next", -1])
def test_unknown_and_missing_values_are_counted_by_split(project, unknown):
    project.write("data/train.jsonl", [{"city": city} for city in ["a"] * 13 + ["b", "b", "rare", None]])
    project.write("data/val.jsonl", [{"city": city} for city in ("a", "new", "rare")])
    splits = {"train": "rest", "val": {"files": "val.jsonl"}}
    source = {"path": "data", "categorical": ["city"]}
    project.dataset(source, splits=splits, vocabulary={"min_count": 2, "unknown": unknown})
    project.build()
    assert report(project).at("at-web-vocabulary").rows == [["city", "2", "5.9%", "66.7%", "5.0%", "2"]]


def test_criteo_has_a_row_for_each_column(project):
    project.write("data/day_0", "".join(click(sparse=[value]) for value in ("a", "a", "a", "b")))
    project.dataset({"path": "data", "format": "criteo"}, vocabulary={"max_size": 1}, shards={"rows_per_sample": 2})
    project.build()
    page = report(project)
    rows = page.at("at-web-vocabulary").rows
    assert (len(rows), rows[0], rows[25]) == (26, ["C1", "1", "25.0%", "1"], ["C26", "1", "0%", "1"])
    assert page.at("at-web-splits").text == "train 4 rows in 2 samples"


def test_a_tokenizers_unknown_tokens_are_counted(project):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "red": 1, "fox": 2, "unused": 3}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    project.write("words/tokenizer.json", tokenizer.to_str())
    project.write("data/a.jsonl", [{"text": "red red red fox"}, {"text": "red owl"}])
    project.dataset(vocabulary={"tokenizer": "./words", "append_eos": False})
    project.build()
    vocabulary = report(project).at("at-web-vocabulary")
    assert "4 tokens, of which these rows use 3 (75.0%)" in vocabulary.text
    assert vocabulary.rows == [["train", "2", "6", "3", "3.67", "3", "16.7%"], ["2 to 3", "1"], ["4 to 7", "1"]]
    assert vocabulary.all("chips")[0].text == "Commonest red [UNK] fox"


def test_the_page_goes_where_it_is_told_and_replaces_nothing_else(project):
    data = project.write("data/a.jsonl", docs("a", 2))
    project.dataset()
    assert project.cli("report", "-o", "-").out.lstrip().startswith("<!doctype html>")
    for _ in range(2):
        assert project.cli("report", "-o", project.folder / "new/page").out.strip().endswith("new/page")
    own = project.write("report.html", "<p>My own page")
    refusals = {project.path: "not a report", data: 'files of "web"', data.with_name("r.html"): 'files of "web"'}
    for target, reason in {**refusals, project.folder: "is a folder", None: "not a report"}.items():
        said = project.cli("report", *["-o", target] * bool(target))
        assert said.code == 2 and reason in said.err
    assert own.read_text() == "<p>My own page"


def test_a_trial_has_a_report(project):
    project.write("data/a.jsonl", docs("a", 50))
    project.dataset(filter="length")
    assert project.cli("run", "--limit", 7).code == 0
    assert project.cli("report", "--trial", 7).code == 0
    page = (project.folder / "report.html").read_text()
    assert "a trial, on up to 7 rows" in page and 'id="stale"' not in page


def test_a_store_in_a_bucket_is_reported_into_it(project, bucket):
    project.write("data/a.jsonl", [{"text": "a"}, {"text": "long"}])
    project.recipe({"web": {"source": "data", "filter": [{"length": {"min_chars": 2}}]}}, output="s3://bucket/out")
    project.build()
    assert project.cli("report", "-o", "s3://bucket/pages/r.html").code == 0
    assert b"nearest dropped, with 1" in bucket.cat("bucket/pages/r.html")


def test_a_data_juicer_recipes_filters_have_their_own_lines(project):
    project.write("corpus.jsonl", docs("a", 7))
    operators = "  - whitespace_normalization_mapper:\n  - text_length_filter: {min_len: 20}\n"
    project.write("recipe.yaml", f"dataset_path: corpus.jsonl\nexport_path: out/clean.jsonl\nprocess:\n{operators}")
    with chdir(project.folder):
        project.build()
        assert report(project).all("h3")[0].text == "text_length set aside 1 row · line 5 of the recipe"


def test_a_row_has_no_line_while_an_earlier_range_of_its_file_is_stale(project):
    rows = [{"text": "long"}] * 50 + [{"text": "a"}]
    path = project.write("data/a.jsonl", rows)
    project.dataset({"path": "data", "piece_size": "300B"}, filter=[{"length": {"min_chars": 2}}])
    project.build()
    path.write_text(path.read_text().replace("long", "LONG", 1))
    assert report(project).at("at-web-filter-0").examples[0] == ("nearest dropped, with 1", "data/a.jsonl", "a")
