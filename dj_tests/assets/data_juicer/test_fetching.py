"""The word lists and models that Data-Juicer downloads: fetching them, running them, and doing without them."""

import json
import shutil
import sys
from functools import cache

import fasttext
import kenlm
import pytest
import sentencepiece

from dj_tests.assets.data_juicer.recipes import exported, recipe, run, texts
from dj_tests.small_models import train_fasttext, train_kenlm, train_sentencepiece
from dj_tests.web_servers import Handler

ENGLISH = ["the river rose in the night", "by morning the mill stood in water", "that had not happened for years"]
GERMAN = ["der fluss stieg in der nacht", "am morgen stand die mühle im wasser"]
FLAGGED = "flagged_words_filter"


@cache
def published_files():
    pieces = train_sentencepiece(ENGLISH, 60)
    return {
        "lid.176.bin": train_fasttext({"en": ENGLISH, "de": GERMAN}),
        "en.sp.model": pieces,
        "en.arpa.bin": train_kenlm(ENGLISH, pieces),
        "flagged_words.json": json.dumps({"en": ["darn"], "de": ["mist"]}).encode(),
    }


class Publisher(Handler):
    def do_GET(self):
        server = self.server
        server.requests.append(name := self.path.removeprefix("/"))
        if server.fault:
            return server.fault(self)
        return self.reply(server.files.get(name, b""), 200 if name in server.files else 404)


@pytest.fixture
def mirror(serve, project, monkeypatch):
    server = serve(Publisher)
    server.files = dict(published_files())
    server.requests = []
    server.fault = None
    server.cache = project.folder / "cache"
    monkeypatch.setenv("DJ_MIRROR", server.url)
    monkeypatch.setenv("DATA_JUICER_CACHE_HOME", str(server.cache))
    return server


def is_fresh(project):
    return project.cli("status", "--check").code == 0


def test_a_list_is_fetched_by_the_first_run_and_counts_by_its_content(project, mirror):
    project.write("corpus.jsonl", [{"text": "Darn it"}, {"text": "Mist und Dreck"}])
    recipe(project, FLAGGED)
    assert (project.cli("check").code, is_fresh(project), mirror.requests) == (0, False, [])
    project.build()
    assert texts(exported(project)) == ["Mist und Dreck"]
    assert (project.computed(), mirror.requests) == ({}, ["flagged_words.json"])

    shutil.rmtree(mirror.cache)  # As on the machine of a sensor.
    assert (is_fresh(project), len(mirror.requests)) == (True, 1)
    assert (project.computed(), len(mirror.requests)) == ({}, 2)

    project.write("cache/assets/my_flagged_words.json", json.dumps({"en": ["dreck"]}))
    assert "the set of files that flagged_words reads" in project.cli("status").out
    project.build()
    assert exported(project) == []


def test_a_native_recipe_and_a_folder_without_a_list_get_the_published_one(project, mirror):
    assert texts(run(project, ["Darn it", "Fine"], {FLAGGED: {"flagged_words_dir": "assets"}})) == ["Fine"]
    assert "assets has no flagged_words.json, so the published list is used" in project.cli("check").err
    assert project.sift(["DARN it", "Mist", "Fine"], "flagged_words") == ["Fine"]


def test_a_users_subclass_gets_the_list_and_keeps_its_own_settings(project, mirror):
    code = "from dj_assets.filters import RULES\nclass Rude(RULES['flagged_words']):\n    tokenizer: str = 'mine'\n"
    project.write("rude_rules.py", code)
    assert project.sift(["Darn it", "Fine"], "rude_rules:Rude") == ["Fine"]


def _stop_early(handler):
    handler.reply(b'{"en": [', headers={"Content-Length": "99"}, has_length=False)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda handler: handler.reply(b"", 503), "Service Unavailable"),
        (lambda handler: handler.reply(b"Sign in", headers={"Content-Type": "text/html"}), "it sent a web page"),
        (_stop_early, "it stopped after 8 of 99 bytes"),
    ],
)
def test_a_failed_download_says_which_file_to_put_where_and_caches_nothing(project, mirror, fault, cause):
    mirror.fault = fault
    project.write("corpus.jsonl", [{"text": "Darn it"}, {"text": "Fine"}])
    recipe(project, FLAGGED)
    said = project.cli("run", "--no-dagster")
    place = mirror.cache / "assets/flagged_words.json"
    assert said.code == 2
    assert f"process[0].{FLAGGED}: flagged_words.json could not be downloaded (127.0.0.1: {cause})." in said.err
    assert f"Get it from {mirror.url}/flagged_words.json, and put it at {place}." in said.err
    assert list(mirror.cache.glob("*/*")) == []
    project.write(place, mirror.files["flagged_words.json"])
    project.build()
    assert texts(exported(project)) == ["Fine"]


def test_the_models_give_the_statistics_that_their_libraries_do(project, mirror):
    text = "The MILL rose\nin the night, 42"
    words = {"words_num_filter": {"tokenization": True, "min_num": 1}}
    process = [{"language_id_score_filter": {"lang": "en", "min_score": 0.6}}, words, "perplexity_filter"]
    [row] = run(project, [text, GERMAN[0]], *process, keep_stats_in_res_ds=True)
    assert (project.warnings(), sorted(mirror.requests)) == ([], ["en.arpa.bin", "en.sp.model", "lid.176.bin"])

    folder = mirror.cache / "models"
    _, (score,) = fasttext.load_model(str(folder / "lid.176.bin")).predict("the mill rose in the night, 42")
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "en.sp.model")).encode_as_pieces(text)
    perplexity = kenlm.Model(str(folder / "en.arpa.bin")).perplexity(" ".join(pieces))
    word_count = sum(bool(piece.strip(",42")) for piece in pieces)
    expected = {"lang": "en", "lang_score": score, "num_words": word_count, "perplexity": round(perplexity, 1)}
    assert row["__dj__stats__"] == pytest.approx(expected)


def test_a_substitute_is_announced_until_the_model_arrives_and_never_returns(project, mirror):
    mirror.files = {"lid.176.bin": train_fasttext({"de": ENGLISH, "en": GERMAN})}
    mirror.fault = lambda handler: handler.reply(b"", 404)
    rows = [" ".join(ENGLISH), " ".join(GERMAN)]
    assert texts(run(project, rows, {"language_id_score_filter": {"lang": "en"}})) == rows[:1]
    [warning] = project.warnings()
    assert "language_id_score uses a substitute: the score is py3langid's, not fastText's." in warning
    assert f"put it at {mirror.cache}/models/lid.176.bin" in warning
    status = project.cli("status", "--check")
    assert (status.code, "language_id_score uses a substitute" in status.out) == (0, True)

    mirror.fault = None
    assert (project.warnings(), texts(exported(project))) == ([], rows[1:])

    shutil.rmtree(mirror.cache)
    mirror.files = {}
    for flags in (["--no-dagster"], ["--limit", "2"]):
        said = project.cli("run", *flags)
        assert (said.code, "lid.176.bin could not be downloaded" in said.err) == (2, True)


def test_a_language_that_has_no_published_model_is_named_as_the_cause(project, mirror):
    assert texts(run(project, ["one two"], {"words_num_filter": {"tokenization": True, "lang": "zh-CN", "min_num": 2}}))
    assert "Data-Juicer has no model for this lang" in project.cli("check").err


def test_without_the_extra_their_recipe_warns_and_ours_is_refused(project, mirror, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    rows = run(project, ["河水在夜里上涨", "one two"], {"words_num_filter": {"tokenization": True, "min_num": 5}})
    assert (texts(rows), mirror.requests) == (["河水在夜里上涨"], [])
    assert "not by SentencePiece, so counts differ" in project.cli("run", "--no-dagster").err
    project.dataset(filter=[{"words_num": {"sentencepiece": "en.sp.model"}}])
    assert "sentencepiece: this needs a library that is missing. Install dj-assets with its [data-juicer] extra" in (
        project.cli("check").err
    )


def test_a_native_recipe_runs_a_model_of_its_own_in_workers_and_follows_its_content(project, eager):
    rule = {"language_id_score": {"fasttext": "my.bin", "lang": "eng_Latn", "min_score": 0.6}}
    for wanted, other in ((ENGLISH, GERMAN), (GERMAN, ENGLISH)):
        project.write("my.bin", train_fasttext({"eng_Latn": wanted, "deu_Latn": other}))
        assert project.sift(ENGLISH + GERMAN, rule) == wanted


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"language_id_score": {"fasttext": "lid.176.ftz"}}, "lid.176.ftz could not be downloaded"),
        ({"language_id_score": {"fasttext": "lid.176.bin", "lang": "eng"}}, 'no language is called "eng"'),
        ({"language_id_score": {"fasttext": "none.bin"}}, "fasttext: there is no file"),
        ({"language_id_score": {"fasttext": "bad.bin"}}, "fasttext cannot load"),
        ({"language_id_score": {"fasttext": "cut.bin"}}, "it is cut short"),
        ({"perplexity": {"kenlm": "bad.bin"}}, "kenlm cannot load"),
        ({"words_num": {"sentencepiece": "bad.bin"}}, "sentencepiece cannot load"),
        ({"perplexity": {"kenlm": "en.arpa.bin"}}, "Add sentencepiece: en.sp.model"),
        ({"perplexity": {"kenlm": "bad.bin", "tokens": 9}}, "tokens: this is for a torch model"),
        ({"flagged_words": {"groups": [2]}}, "split: auto finds phrases"),
    ],
)
def test_a_native_recipe_gets_no_substitute(project, mirror, rule, message):
    project.write("bad.bin", "No model.")
    project.write("cut.bin", mirror.files["lid.176.bin"][:-40])
    project.write("data/a.jsonl", [{"text": "a"}])
    project.dataset(filter=[rule])
    said = project.cli("run", "--no-dagster")
    assert (said.code, message in said.err) == (2, True), said.err
