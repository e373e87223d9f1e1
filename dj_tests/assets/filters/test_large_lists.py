"""A list is read in bounded parts, which changes no verdict, and one that cannot fit is refused."""

import csv
import io
import json
import random
import tracemalloc

import pytest

from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.filters import lists
from dj_assets.filters.lists import strings_in
from dj_assets.io import list_json, list_text
from dj_assets.pipeline import build_pipelines
from dj_resources.errors import UserError
from dj_tests.assets.filters.list_reading import lists_of, read_records, read_words

AWKWARD_TEXTS = ["plain", 'a "quote", and', "two\nlines", "\n" * 70, "é混😀" * 40, "back\\slash", "], {", ""]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(list_text, "CHUNK_BYTES", 64)
    monkeypatch.setattr(list_json, "CHUNK_BYTES", 64)
    monkeypatch.setattr(lists, "BATCH_CHARACTERS", 100)


def random_value(chance, depth):
    kind = chance.randrange(4) if depth else chance.randrange(2)
    if kind == 0:
        return chance.choice(AWKWARD_TEXTS)
    if kind == 1:
        return chance.choice([None, True, -1.5e30, 1234567890123, float("nan")])
    items = [random_value(chance, depth - 1) for _ in range(chance.randrange(6))]
    return items if kind == 2 else dict(zip(chance.sample("abcdeq", 6), items, strict=False))


@pytest.mark.parametrize("fields", [(), ("q",)])
@pytest.mark.parametrize("layout", [{}, {"indent": 3, "ensure_ascii": False}])
def test_json_in_parts_has_the_strings_of_the_whole(small_parts, fields, layout):
    chance = random.Random(1)
    for _ in range(40):
        items = [{"q": "first"}, *(random_value(chance, 4) for _ in range(8))]
        in_array = [(f"a.json[{index}]", text) for index, item in enumerate(items) for text in strings_in(item, fields)]
        for document, expected in [(items, in_array), ({"data": items}, [("a.json", text) for _, text in in_array])]:
            records = read_records("a.json", json.dumps(document, **layout).encode(), fields)
            assert [(place, text) for place, value in records for text in strings_in(value, fields)] == expected


def test_a_language_is_taken_from_a_large_json_object(small_parts):
    words = {language: [f"{language}{number}" for number in range(100)] for language in ("en", "de", "fr")}
    assert read_words([("words.json", json.dumps(words).encode())], "de") == words["de"]


@pytest.mark.parametrize("mistake", ['"a" "b"', '"a",]', '{"a" 1}', "{1: 2}", '"open', "oops"])
def test_a_mistake_deep_in_large_json_has_its_line(small_parts, mistake):
    entries = '"entry",\n' * 100
    with pytest.raises(UserError, match=r"a\.json:102: this is not valid JSON"):
        read_records("a.json", f'{{"data": [\n{entries}{mistake},\n{entries}"last"]}}'.encode())


def test_large_json_that_is_cut_short_is_refused(small_parts):
    with pytest.raises(UserError, match=r"a\.json:102: this is not valid JSON"):
        read_records("a.json", b"[\n" + b'"entry",\n' * 100 + b'"last"')


def test_quoted_cells_run_across_parts(small_parts):
    chance = random.Random(1)
    cells = [chance.choice(AWKWARD_TEXTS) for _ in range(200)]
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["id", "q"])
    expected = []
    for number, cell in enumerate(cells):
        writer.writerow([number, cell])
        line = file.getvalue().count("\n")
        expected.append((f"a.csv:{line}", [cell]))
    _, *records = read_records("a.csv", file.getvalue().encode(), ("q",))
    assert [(place, value["q"]) for place, value in records] == expected


def test_a_bad_byte_in_a_later_part_has_its_line(small_parts):
    with pytest.raises(UserError, match=r"a\.txt:301: this is not UTF-8"):
        read_words([("a.txt", "混蛋\n".encode() * 300 + b"caf\xe9\n")], "all")


def test_verdicts_and_sources_do_not_depend_on_the_parts(project, small_parts):
    questions = [f"what is the sum of {number} and its square" for number in range(100)]
    project.write("eval.jsonl", [{"q": text} for text in ["too short", *questions, *questions]])
    project.write("sites.txt", "".join(f"site{number}.example\n" for number in range(100)) + "a.b.c.example/x/y\n")
    project.write("words.txt", "".join(f"bad{number}\nworse {number}+\n" for number in range(100)))
    rows = [
        {"text": f"So {questions[70]}?"},
        {"text": "first", "url": "https://site0.example"},
        {"text": "last", "url": "https://a.b.c.example/x/y/z"},
        {"text": "bad0"},
        {"text": "worse 99+"},
        {"text": "worse 100+, too short", "url": "https://site100.example"},
    ]
    rules = [
        {"decontaminate": {"against": "eval.jsonl"}},
        {"url_blocklist": {"file": "sites.txt"}},
        {"flagged_words": {"file": "words.txt"}},
    ]
    assert project.sift(rows, *rules) == ["worse 100+, too short"]
    explained = json.loads(project.cli("explain", "data/a.jsonl:1", "--json").out)
    assert explained["stages"][1]["rules"][0]["signals"]["source"] == "eval.jsonl:72"


@pytest.mark.parametrize(
    ("name", "start", "entry", "end"),
    [
        ("a.txt", "", "{}\n", ""),
        ("a.jsonl", "", '{{"q": "{}"}}\n', ""),
        ("a.json", '{"data": [', '"{}", ', '""]}'),
        ("a.csv", "id,q\n", '1,"{}"\n', ""),
    ],
)
def test_a_file_is_never_held_whole(name, start, entry, end):
    content = (start + entry.format("word " * 2000) * 4000 + end).encode()
    records = lists_of([(name, content)]).records(())
    tracemalloc.start()
    try:
        size = sum(len(text) for _, value in records for text in strings_in(value))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size >= 40_000_000
    assert peak < size / 2


@pytest.mark.parametrize(
    ("rule", "setting"),
    [("url_blocklist", "file"), ("flagged_words", "file"), ("stopwords", "file"), ("decontaminate", "against")],
)
def test_a_list_that_cannot_fit_is_refused_without_reading_the_rest(project, monkeypatch, rule, setting):
    monkeypatch.setattr(lists, "MIN_LIST_MEMORY", 0)
    entry = "{0}.b.c.d.e.f.g.example\n"
    project.write("list.txt", "".join(map(entry.format, range(250_000))).encode() + b"\xff")
    project.write("data/a.jsonl", [{"text": "a"}])
    project.dataset(filter=[{rule: {setting: "list.txt"}}], compute={"memory": "1.5MB"})
    with pytest.raises(
        UserError, match=rf"{rule}\.{setting}: this list needs more than the 1 MB.*Raise compute\.memory"
    ):
        project.build()


def test_the_lists_of_one_dataset_share_the_memory_and_those_of_two_do_not(project, monkeypatch):
    monkeypatch.setattr(lists, "MIN_LIST_MEMORY", 0)
    project.write("list.txt", "".join(f"site{number}.example\n" for number in range(20_000)))
    project.write("data/a.jsonl", [{"text": "a"}])
    rule = {"url_blocklist": {"file": "list.txt"}}
    project.recipe({name: {"source": "data", "filter": [rule]} for name in "ab"}, compute={"memory": "1.5MB"})
    project.build()
    project.dataset(filter=[{"flagged_words": {"file": "list.txt"}}, rule, rule], compute={"memory": "1.5MB"})
    project.write("data/a.jsonl", [{"text": "b"}])
    with pytest.raises(UserError, match="this list and those of the filters above it need more"):
        project.build()


@pytest.mark.parametrize(("name", "layout"), [("a.txt", "{}"), ("a.json", '["{}"]'), ("a.csv", 'q,n\na,1\n"{}",2')])
def test_a_record_that_cannot_fit_is_refused(project, name, layout):
    project.write(name, layout.format("word " * 1_000_000))
    project.write("data/a.jsonl", [{"text": "a"}])
    project.dataset(filter=[{"decontaminate": {"against": name}}], compute={"memory": "10MB"})
    with pytest.raises(UserError, match=rf"{name}:\d: this record has over .* raise compute\.memory"):
        project.build()


def test_a_run_uses_the_list_as_it_was_when_the_run_began(project):
    project.write("words.txt", "darn\n" * 1_000_000)
    project.write("data/a.jsonl", [{"text": "darn"}, {"text": "heck"}])
    project.dataset(filter=[{"flagged_words": {"file": "words.txt"}}])
    plan = project.plan()
    ingest, filter_step, *_ = build_pipelines(plan.recipe_file)["web"].steps
    plan.step_fingerprint(filter_step)
    project.write("words.txt", "heck\n")
    run_step(plan, ingest, None, Progress())
    run_step(plan, filter_step, None, Progress())
    project.write("words.txt", "darn\n" * 1_000_000)
    assert project.texts("--stage", "filter") == ["heck"]


def test_a_list_that_vanishes_after_it_was_listed_is_not_read_as_empty(project, monkeypatch):
    from dj_assets.rules import bound_rule

    def list_and_delete(*arguments, list_paths=bound_rule.list_paths):
        files = list_paths(*arguments)
        project.delete("lists/b.txt")
        return files

    monkeypatch.setattr(bound_rule, "list_paths", list_and_delete)
    project.write("lists/a.txt", "darn")
    project.write("lists/b.txt", "heck")
    with pytest.raises(UserError, match=r"flagged_words\.file: lists/b\.txt (changed|is|was)"):
        project.sift(["heck"], {"flagged_words": {"file": "lists"}})
