import json
import random
import re
from itertools import groupby

import pytest

from dj_assets.stages.dedup.lines import signatures, splitting


def rows(*texts):
    return [{"text": text} for text in texts]


def deduplicated(project, texts, **settings):
    project.write("data/a.jsonl", rows(*texts))
    project.dataset(dedup={"lines": settings} if settings else "lines")
    project.build()
    return project.texts()


def by_hand(texts):
    """Each text without its repeated lines, or None if nothing is left of it. The texts have no CR."""
    seen = set()
    results = []
    for text in texts:
        kept = []
        for line in text.split("\n"):
            if line not in seen or not line.strip():
                kept.append(line)
            seen.add(line)
        shortened = "\n".join(kept)
        results.append(shortened if shortened.strip() or shortened == text else None)
    return results


def explained(project, key):
    said = project.cli("explain", key, "--json")
    assert said.code == 0, said.err
    trace = next(trace for trace in map(json.loads, said.out.splitlines()) if trace["dataset"] == "web")
    return next(stage for stage in trace["stages"] if stage["stage"] == "dedup")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("a\nmenu\nb", "a\nb"),
        ("menu\na", "a"),
        ("a\nmenu", "a"),
        ("a\nmenu\n", "a\n"),
        ("a\r\nmenu\r\nb\r\n", "a\r\nb\r\n"),
        ("a\r\nmenu\r\nmenu", "a"),
        ("a\r\nmenu\n", "a\r\n"),
        ("a\n\n \n\u3000\n\n \n\u3000\nmenu\nb", "a\n\n \n\u3000\n\n \n\u3000\nb"),
        ("é\n日本\né\n日本語", "é\n日本\n日本語"),
        ("a\rmenu\u2028menu\n menu\nMenu", "a\rmenu\u2028menu\n menu\nMenu"),
    ],
)
def test_only_the_repeated_lines_go(project, text, left):
    assert deduplicated(project, ["menu", "", text, " \n"]) == ["menu", "", left, " \n"]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("a\n\none\ntwo\n\nb", "a\n\nb"),
        ("one\ntwo\n \n\nb\n", "b\n"),
        ("a\n\none\ntwo", "a"),
        ("a \r\n\r\none\r\ntwo\r\n", "a \r\n"),
        ("\n\na\n\na\n\n\na", "\n\na"),
        ("one\n\ntwo\n\none\ntwo\nthree", "one\n\ntwo\n\none\ntwo\nthree"),
    ],
)
def test_a_paragraph_goes_whole_with_its_blank_lines(project, text, left):
    assert deduplicated(project, ["one\ntwo", "", text], unit="paragraph") == ["one\ntwo", "", left]


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"lowercase": True}, " Page 1\nPage 2\n---\nend"),
        ({"strip": True}, "PAGE 1\nPage 2\n---\nend"),
        ({"ignore": r"\d"}, "PAGE 1\n Page 1\n---\nend"),
        ({"ignore": "^-+$"}, "PAGE 1\n Page 1\nPage 2\n---\n---\nend"),
        ({"min_chars": 4}, "PAGE 1\n Page 1\nPage 2\n---\n---\nend"),
        ({"min_chars": 3}, "PAGE 1\n Page 1\nPage 2\n---\nend"),
    ],
)
def test_the_settings_say_what_is_a_copy(project, settings, left):
    texts = ["Page 1", "Page 1\nPAGE 1\n Page 1\nPage 2\n---\n---\nend"]
    assert deduplicated(project, texts, **settings) == ["Page 1", left]


@pytest.mark.parametrize("memory", ["2GB", "1MB"])
def test_the_first_copy_stays_across_packs_ranges_and_filters(project, monkeypatch, memory):
    monkeypatch.setattr(splitting, "LINES_PER_WINDOW", 1000)
    monkeypatch.setattr(signatures, "MAX_HASHES_HELD", 2000)
    chance = random.Random(0)
    texts = []
    for number in range(20):
        lines = ["", " ", *["everywhere"] * 20_000, *(f"line {n}" for n in range(40_000))]
        count = 4000 if number % 10 == 3 else 100
        new_texts = ["\n".join(["", " ", *chance.choices(lines, k=9)][chance.randrange(11) :]) for _ in range(count)]
        project.write(f"data/{number}.jsonl", rows(*new_texts))
        texts += [text for text in new_texts if len(text) >= 10]
    source = {"path": "data", "piece_size": "100kB"}
    project.dataset(source, {"memory": memory}, filter=[{"length": {"min_chars": 10}}], dedup="lines")
    outcomes = project.build()
    expected = by_hand(texts)
    assert project.texts() == [text for text in expected if text is not None]
    rejects = project.show("--rejected", "--stage", "dedup")
    assert [row["text"] for row in rejects] == [old for old, new in zip(texts, expected, strict=True) if new is None]
    assert {row["_reason"] for row in rejects} == {"only repeated lines"}

    lines = [line for text in texts for line in text.split("\n") if line.strip()]
    facts = outcomes["web/dedup_merge"].dataset_result.facts
    assert facts["most_repeated"][0][1] == lines.count("everywhere") - 1
    counts = {}
    for line in lines:
        counts[line] = counts.get(line, 0) + 1
    assert facts["repeated_lines"] == sum(count > 1 for count in counts.values())


def test_a_new_file_redoes_only_the_pieces_whose_removals_change(project):
    for name in "bcd":
        project.write(f"data/{name}.jsonl", rows(f"menu\nstory {name}"))
    project.write("data/e.jsonl", rows("nothing repeated"))
    project.dataset({"path": "data", "pack_under": 0}, dedup="lines")
    outcomes = project.build()
    tables = [[result.table() for result in outcomes[step].results.values()] for step in ("web/ingest", "web/dedup")]
    assert [old == new for old, new in zip(*tables, strict=True)] == [True, False, False, True]

    project.write("data/a.jsonl", rows("menu"))
    computed = project.computed()
    assert (computed["web/dedup_summary"], computed["web/dedup"], computed["web/shards"]) == (1, 2, 2)
    assert explained(project, "data/d.jsonl:1")["removed"][0]["duplicate_of"] == project.show()[0]["_key"]
    assert project.published() == project.published_from_nothing()
    project.delete("data/a.jsonl")
    project.build()
    assert project.texts()[0] == "menu\nstory b"


def test_lines_are_compared_within_each_value_of_a_field(project):
    sites = ["a", "b", "a", None, None]
    project.write("data/a.jsonl", [{"text": f"menu\n{n}", "meta": {"site": site}} for n, site in enumerate(sites)])
    project.dataset(dedup={"lines": {"per": "meta.site"}})
    project.build()
    assert project.texts() == ["menu\n0", "menu\n1", "2", "menu\n3", "4"]


def test_the_lines_of_another_dataset_come_first_also_in_chats(project):
    chat = {"id": "c", "messages": [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]}
    project.write("held/z.jsonl", [{"id": "t", "text": "secret\nsecret"}, chat])
    project.write("data/a.jsonl", [{"id": "w", "text": "one\nsecret\nWhy?\none\ntwo"}])
    web = {"source": {"path": "data", "id": "id"}, "dedup": {"lines": {"against": "test"}}}
    project.recipe({"web": web, "test": {"source": {"path": "held", "id": "id"}}})
    project.run()
    assert project.texts() == ["one\ntwo"]
    assert project.texts(name="test")[0] == "secret\nsecret"
    assert explained(project, "w")["removed"] == [
        {"line": 2, "text": "secret", "duplicate_of": "t", "duplicate_in": "test"},
        {"line": 3, "text": "Why?", "duplicate_of": "c", "duplicate_in": "test"},
        {"line": 4, "text": "one", "duplicate_of": "w"},
    ]
    assert project.cli("report").code == 0
    assert "held/z.jsonl:2</span>, in test" in next(project.folder.rglob("*.html")).read_text()


def test_chats_and_rows_with_media_are_left_whole_with_a_warning(project):
    chat = {"messages": [{"role": "user", "content": "Hi\nmenu\nmenu"}, {"role": "assistant", "content": "Yes"}]}
    project.write("data/a.png", b"\x89PNG\r\n\x1a\n")
    picture = {"text": "menu\nmenu", "images": ["a.png"]}
    project.write("data/a.jsonl", [chat, picture, {"text": "menu\na\nmenu"}, chat, picture])
    project.dataset("data/a.jsonl", dedup="lines")
    assert any("4 of 5 rows" in warning for warning in project.warnings())
    before = project.show("--stage", "ingest")
    before[2]["text"] = "menu\na"
    assert project.show() == before
    assert "kept whole" in project.cli("explain", "data/a.jsonl:4").out


def test_joined_fields_lose_their_lines_each_and_are_exported_so(project):
    records = [
        {"title": "News", "body": "é one\nfooter"},
        {"title": "News", "body": "two\nfooter"},
        {"title": "Other\nfooter", "body": "two\n\nthree"},
        {"body": "footer\nfour"},
        {"title": "News", "body": "footer"},
    ]
    project.write("data/a.jsonl", records)
    project.dataset({"path": "data", "text": ["title", "body"]}, dedup="lines", export={"file": "all.jsonl"})
    project.build()
    assert project.texts() == ["News\n\né one\nfooter", "two", "Other\n\n\nthree", "four"]
    exported = [json.loads(line) for line in (project.folder / "all.jsonl").read_text().splitlines()]
    expected = [("News", "é one\nfooter"), ("", "two"), ("Other", "\nthree"), (None, "four")]
    assert [(row.get("title"), row["body"]) for row in exported] == expected
    removed = explained(project, "data/a.jsonl:3")["removed"]
    assert [(line["line"], line["text"]) for line in removed] == [(2, "footer"), (4, "two")]


def test_joined_fields_agree_with_the_text_after_a_cleaner(project):
    project.write("data/a.jsonl", [{"title": " A  title ", "body": f"menu\n{n}"} for n in range(2)])
    source = {"path": "data", "text": ["title", "body"]}
    project.dataset(source, filter="normalize_whitespace", dedup="lines", export={"file": "all.jsonl"})
    project.build()
    assert project.texts()[1] == "1"
    last = json.loads((project.folder / "all.jsonl").read_text().splitlines()[1])
    assert (last["title"], last["body"]) == ("", "1")


def test_rows_that_a_map_made_lose_lines_and_are_explained(project):
    project.write("halves.py", "def halve(row):\n    return [{'text': half} for half in row['text'].split('|')]\n")
    project.write("data/a.jsonl", [{"title": "one", "body": "menu|menu\ntwo"}, {"title": "two", "body": "menu|three"}])
    source = {"path": "data", "text": ["title", "body"]}
    project.dataset(source, steps=[{"map": "halves:halve"}, {"dedup": "lines"}])
    project.build()
    first, second, _ = project.show()
    assert project.texts() == ["one\n\nmenu", "two", "three"]
    assert explained(project, second["_key"])["removed"] == [{"line": 1, "text": "menu", "duplicate_of": first["_key"]}]
    assert project.cli("report").code == 0


def test_random_texts_lose_the_paragraphs_that_a_plain_loop_finds(project):
    chance = random.Random(0)
    parts = ["a", "b", "é", " ", "\n", "\n", "\r\n", "\n\n"]
    texts = ["".join(chance.choices(parts, k=chance.randrange(20))) for _ in range(1000)]
    seen = set()
    expected = []
    for text in texts:
        lines = re.split(r"\r?\n", text)
        paragraphs = [tuple(group) for is_text, group in groupby(lines, lambda line: bool(line.strip())) if is_text]
        kept = [each for each in dict.fromkeys(paragraphs) if each not in seen]
        seen.update(paragraphs)
        if kept or not paragraphs:
            expected.append(([line for each in kept for line in each], text.endswith("\n")))
    found = deduplicated(project, texts, unit="paragraph")
    assert [([line for line in text.splitlines() if line.strip()], text.endswith("\n")) for text in found] == expected


def test_explain_names_each_lost_line_and_its_first_copy(project):
    texts = {"a": "menu\none", "b": "two\n\nmenu\ntwo\r\nthree", "c": "one\nthree\n"}
    project.write("data/a.jsonl", [{"id": key, "text": text} for key, text in texts.items()])
    project.dataset({"path": "data", "id": "id"}, dedup="lines")
    project.build()
    assert explained(project, "a")["lines_removed"] == 0
    said = project.cli("explain", "b").out
    assert "kept, without 2 repeated lines" in said
    assert 'line 3, first in a: "menu"' in said
    assert 'line 4, first in this row: "two"' in said
    event = explained(project, "c")
    assert (event["outcome"], event["reason"]) == ("set aside", "only repeated lines")
    assert [(line["line"], line["duplicate_of"]) for line in event["removed"]] == [(1, "a"), (2, "b")]


def test_the_report_counts_the_lines_and_lists_the_most_repeated(project):
    deduplicated(project, ["start", "rare\n<b>menu</b>", "<b>menu</b>\none\nrare", "<b>menu</b>"])
    assert project.cli("report").code == 0
    page = next(project.folder.rglob("*.html")).read_text()
    assert "<b>menu</b>" not in page
    words = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "removed 3 of 7 lines" in words
    assert "copies of 2 distinct lines, and had 28 bytes. This shortened 1 row, and set aside 1 row" in words
    assert "&lt;b&gt;menu&lt;/b&gt; 2 data/a.jsonl:2 rare 1 data/a.jsonl:2" in words


def test_several_dedup_steps_run_in_their_order(project):
    project.write("data/a.jsonl", rows("a\nb", "a\nb", "a\nC\n\nd", "c\n\nD"))
    steps = [{"dedup": "exact"}, {"dedup": "lines"}, {"dedup": {"lines": {"unit": "paragraph", "lowercase": True}}}]
    project.dataset(steps=steps)
    project.run()
    assert project.texts() == ["a\nb", "C\n\nd"]
    found = [(row["_line"], row["_stage"], row["_reason"]) for row in project.show("--rejected")]
    assert found == [(2, "dedup", "duplicate"), (4, "dedup_3", "only repeated paragraphs")]
    assert project.cli("report").code == 0
    assert project.cli("gc", "--delete", "--keep", 1).code == 0
    assert project.computed() == {}


def test_lines_after_qa_is_a_mistake(project):
    web = {"source": "data", "qa": {"model": "m"}, "dedup": "lines"}
    project.recipe({"web": web}, models={"m": {"url": "http://127.0.0.1:1/v1", "model": "unused"}})
    assert "lines leaves question-answer pairs whole" in project.cli("check").err
