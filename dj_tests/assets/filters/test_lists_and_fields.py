import gzip
import json

import pytest

from dj_resources.errors import UserError

QUESTION = "A farmer has seventeen sheep and all but nine run away, so how many sheep are left in the field?"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("words.txt", "# Ours\nDarn\n\nbad apple\n混蛋"),
        ("words.txt", "Darn\r\nbad apple\r\n混蛋\r\n".encode("utf-16")),
        ("words.txt.gz", gzip.compress("\ufeffdarn\nbad apple\n混蛋\n".encode())),
        ("words.json", json.dumps({"en": ["darn", "bad apple"], "zh": ["混蛋"]})),
    ],
    ids=["plain", "utf-16", "gzip", "json"],
)
def test_flagged_words_and_phrases_are_found_whole(project, name, content):
    project.write(name, content)
    texts = ["DARN, it broke", "a bad apple fell", "你是混蛋啊", "darning a bad sock", "蛋混"]
    assert project.sift(texts, {"flagged_words": {"file": name}}) == texts[3:]
    assert project.drops() == [(1, "ratio", pytest.approx(1 / 3)), (2, "ratio", 0.5), (3, "ratio", 0.4)]


def test_an_entry_keeps_its_digits_and_symbols(project):
    project.write("words.txt", "13点\n3p\n18+\n420\na$$\n🖕")
    texts = ["我有一点累", "a p of 18", "你13点", "(3P)", "only 18+.", "at 420", "you a$$!", "so🖕"]
    assert project.sift(texts, {"flagged_words": {"file": "words.txt"}}) == texts[:2]


def test_a_list_is_among_the_values_if_one_of_its_items_is(project):
    rows = [{"text": "a", "tags": ["x", "spam"]}, {"text": "b", "tags": ["no spam", 7]}, {"text": "c", "tags": []}]
    assert project.sift(rows, {"field": {"name": "tags", "none_of": "spam"}}) == ["b", "c"]
    assert project.sift(rows, {"field": {"name": "tags", "one_of": 7}}) == ["b"]


def test_a_site_is_blocked_in_either_spelling_and_www_is_no_wildcard(project):
    project.write("sites.txt", "www.example\nbücher.example")
    rows = [{"text": url, "url": url} for url in ("a.example", "www.example", "xn--bcher-kva.example/a")]
    assert project.sift(rows, {"url_blocklist": {"file": "sites.txt"}}) == ["a.example"]


def test_editing_a_list_makes_the_stage_stale_and_touching_it_does_not(project):
    project.write("stop.txt", "the\nof")
    assert project.sift(["the end of it", "buy cheap pills"], {"stopwords": {"file": "stop.txt"}}) == ["the end of it"]
    project.write("stop.txt", "the\nof")
    assert project.computed() == {}
    project.write("stop.txt", "buy")
    assert project.cli("status", "--check").code == 1
    assert "web/ingest" not in project.computed()
    assert project.texts() == ["buy cheap pills"]


def test_a_missing_list_is_reported_before_any_work(project):
    project.write("data/a.jsonl", [{"text": "a"}])
    project.dataset(filter=[{"stopwords": {"file": "stop.txt"}}])
    assert 'datasets.web.filter[0].stopwords.file: no file matches "stop.txt"' in project.cli("run").err
    assert not project.out.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [("\n# nothing\n", "stopwords.file: this has no words"), (b"ok\ncaf\xe9", "stop.txt:2: this is not UTF-8")],
)
def test_an_unusable_list_is_named(project, content, message):
    project.write("stop.txt", content)
    with pytest.raises(UserError, match=message):
        project.sift(["a"], {"stopwords": {"file": "stop.txt"}})


def test_the_blocklist_takes_sites_subdomains_and_paths_but_no_lookalikes(project):
    project.write("sites.txt", "spam.example  # ours\n0.0.0.0 ads.example.org\nhttps://www.example.net/forum/\n")
    blocked = ["HTTP://u@a.b.Spam.example:80/x", "ads.example.org", "//example.net/forum?page=2", "example.net/forum/1"]
    allowed = [
        "https://notspam.example",
        "spam.example.org",
        "example.net/forums",
        "example.org/?to=spam.example",
        None,
    ]
    rows = [{"text": str(url), "meta": {"url": url}} for url in blocked + allowed]
    assert project.sift(rows, {"url_blocklist": {"file": "sites.txt", "field": "meta.url"}}) == list(map(str, allowed))
    assert project.drops()[0] == (1, "listed", "spam.example")


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ({"name": "meta.score", "min_value": 2.5}, "bc"),
        ({"name": "meta.score", "max_value": 2.5, "keep_missing": True}, "ad"),
        ({"name": "meta.score", "one_of": [1, 10]}, "ac"),
        ({"name": "code", "one_of": "007"}, "a"),
        ({"name": "code", "none_of": [9007199254740993, True]}, "ac"),
        ({"name": "it's.odd", "matches": "^x"}, "d"),
        ({"name": "meta.score"}, "abc"),
    ],
)
def test_a_condition_on_a_field(project, condition, kept):
    rows = [
        {"text": "a", "meta": {"score": 1.0}, "code": "007"},
        {"text": "b", "meta": {"score": "3"}, "code": 9007199254740993},
        {"text": "c", "meta": {"score": 10}, "code": 9007199254740992},
        {"text": "d", "meta": None, "code": True, "it's.odd": "xy"},
    ]
    assert "".join(project.sift(rows, {"field": condition})) == kept


def test_a_field_that_no_row_has_is_warned_of(project):
    project.write("sites.txt", "spam.example")
    assert project.sift([{"text": "a", "link": "spam.example"}], {"url_blocklist": {"file": "sites.txt"}}) == ["a"]
    assert project.warnings() == [
        'web: url_blocklist reads the field "url", which no row has. The rows have "link", "text".'
    ]


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("eval.jsonl", [{"question": "Why?"}, {"question": QUESTION}], "eval.jsonl:2"),
        ("eval.json", json.dumps({"data": [{"qas": [{"question": QUESTION}]}]}), "eval.json"),
        ("eval.csv", f'id,question\n1,"{QUESTION}"\n', "eval.csv:2"),
        ("eval.csv", f'"{QUESTION}",A,A\nWhy?,{"B" * 200_000},C\n', "eval.csv:1"),
        ("eval.tsv", f'1\t"Open\n2\t{QUESTION}\n', "eval.tsv:2"),
        ("eval.txt", QUESTION, "eval.txt:1"),
    ],
    ids=["jsonl", "json", "csv", "no header", "tsv", "text"],
)
def test_a_document_that_quotes_the_evaluation_set_is_dropped(project, name, content, place):
    project.write(name, content)
    words = QUESTION.split()
    texts = [f"Try this:\n{' '.join(words[2:15]).upper()} Why?", f"Try this: {' '.join(words[2:14])}. Why?"]
    assert project.sift(texts, {"decontaminate": {"against": name}}) == texts[1:]
    [rule] = json.loads(project.cli("explain", "data/a.jsonl:1", "--json").out)["stages"][1]["rules"]
    assert rule["signals"] == {"overlap": 13 / 16, "source": place}


def test_only_the_named_fields_of_the_evaluation_set_count(project):
    project.write("eval.jsonl", [{"question": "one two three four five six seven eight", "notes": QUESTION}])
    texts = [QUESTION, "Count: one, two, three, four, five, six, seven, eight, nine."]
    assert project.sift(texts, {"decontaminate": {"against": "eval.jsonl", "fields": "question"}}) == [QUESTION]
    with pytest.raises(UserError, match=r'no record has text in "query". They have "question", "notes"'):
        project.sift(texts, {"decontaminate": {"against": "eval.jsonl", "fields": "query"}})
