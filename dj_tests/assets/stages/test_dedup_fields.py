"""The settings of dedup that name a field: `per`, `field` and `keep`."""

import random

import pytest

METHODS = ["exact", "near", "simhash"]
TEXT = "The same page, again and again, for as long as it takes."


def survivors(project):
    """The id of each duplicate, with the id of its survivor."""
    return {row["_key"]: row["_duplicate_of"] for row in project.show("--rejected")}


def build(project, records, dedup):
    project.write("data/a.jsonl", [{"id": f"r{n}", "text": TEXT} | record for n, record in enumerate(records)])
    project.dataset({"path": "data/a.jsonl", "id": "id"}, dedup=dedup)
    project.build()
    return survivors(project)


@pytest.mark.parametrize("method", METHODS)
def test_duplicates_are_found_only_within_one_value(project, method):
    records = [{"dump": "a"}, {"dump": "b"}, {"dump": "a"}, {}, {"dump": None}, {"dump": 1}, {"dump": 1.0}]
    assert build(project, records, {method: {"per": "dump"}}) == {"r2": "r0", "r4": "r3", "r6": "r5"}


def test_several_fields_all_have_to_agree(project):
    records = [{"a": "x", "b": "y"}, {"a": "y", "b": "x"}, {"a": "xy", "b": ""}, {"a": "xy"}, {"b": "y", "a": "x"}]
    assert build(project, records, {"exact": {"per": ["a", "b"]}}) == {"r4": "r0"}


@pytest.mark.parametrize("method", METHODS)
def test_a_field_is_compared_in_place_of_the_text_and_a_blank_one_matches_nothing(project, method):
    urls = ["a.org", "b.org", "a.org", None, None, "", "", " ", " "]
    records = [{"meta": {"url": url}} for url in urls] + [{}, {}]
    records[2]["text"] = "Another text"
    assert build(project, records, {method: {"field": "meta.url"}}) == {"r2": "r0"}


def test_the_other_settings_apply_to_the_field_and_media_do_not_count(project):
    for name in "ab":
        project.write(f"data/{name}.png", b"\x89PNG\r\n\x1a\n" + name.encode())
    records = [{"url": "A.org?x=1", "images": ["a.png"]}, {"url": "a.org", "images": ["b.png"]}]
    assert build(project, records, "exact") == {}
    assert build(project, records, {"exact": {"field": "url", "lowercase": True, "ignore": r"\?.*"}}) == {"r1": "r0"}


@pytest.mark.parametrize(
    ("keep", "scores", "best"),
    [
        ("highest", [2, 10, 9], 1),
        ("lowest", [2, 10, -9.5], 2),
        ("highest", [1, 3, 3], 1),
        ("highest", [None, "n/a", "-inf"], 2),
        ("lowest", [None, 0, -0.0], 1),
        ("highest", ["2024-03-01", "2024-11-01T08:00:00Z", "2023-12-31"], 1),
    ],
)
def test_the_best_of_a_cluster_survives(project, keep, scores, best):
    found = build(project, [{"score": score} for score in scores], {"near": {"keep": {keep: "score"}}})
    assert found == {f"r{n}": f"r{best}" for n in range(3) if n != best}


@pytest.mark.parametrize("memory", ["2GB", "1MB"])
def test_the_best_survives_across_pieces_and_the_first_where_none_has_a_value(project, memory):
    chance = random.Random(0)
    clusters = {}
    for number in range(12):
        records = []
        for line in range(5000 if number % 6 == 1 else 100):
            text = str(chance.choice([0, chance.randrange(3000)]))
            records.append({"id": f"{number}-{line}", "text": text, "score": chance.choice([None, None, 1, 2, 3])})
            clusters.setdefault(text, []).append(records[-1])
        project.write(f"data/{number}.jsonl", records)
    source = {"path": "data", "id": "id", "piece_size": "100kB"}
    project.dataset(source, {"memory": memory}, dedup={"exact": {"keep": {"highest": "score"}}})
    project.build()
    expected = {}
    for members in clusters.values():
        best = max(members, key=lambda record: record["score"] or 0)
        expected |= {record["id"]: best["id"] for record in members if record is not best}
    assert survivors(project) == expected


def test_changing_keep_signs_nothing_again_and_the_commands_name_the_survivor(project):
    build(project, [{"score": 1}, {"score": 3}, {"score": 2}], "near")
    project.dataset({"path": "data/a.jsonl", "id": "id"}, dedup={"near": {"keep": {"highest": "score"}}})
    assert "web/dedup_summary" not in project.computed()
    said = project.cli("explain", "r0").out
    assert "set aside as a near duplicate of r1" in said
    assert "score: 1\n" in said
    assert "kept, as the survivor of 2 more" in project.cli("explain", "r1").out
    assert project.cli("report").code == 0
    page = next(project.folder.rglob("*.html")).read_text()
    assert "near, keeping the highest score" in page
    assert '<b>survivor of 3</b><span class="place">data/a.jsonl:2<' in page

    assert build(project, [{"score": 1}, {"score": 3}, {"score": 4}], {"near": {"keep": {"highest": "score"}}}) == {
        "r0": "r2",
        "r1": "r2",
    }
    assert project.published() == project.published_from_nothing()


def test_a_row_of_another_dataset_wins_whatever_the_scores(project):
    project.write("held.jsonl", [{"id": "t", "text": TEXT, "dump": "a"}])
    scores = [("a", 1), ("a", "inf"), ("b", 1), ("b", 2)]
    records = [{"id": f"r{n}", "text": TEXT, "dump": dump, "score": score} for n, (dump, score) in enumerate(scores)]
    project.write("data/a.jsonl", records)
    dedup = {"exact": {"against": "test", "per": "dump", "keep": {"highest": "score"}}}
    held = {"source": {"path": "held.jsonl", "id": "id"}}
    project.recipe({"web": {"source": {"path": "data", "id": "id"}, "dedup": dedup}, "test": held})
    project.run()
    assert survivors(project) == {"r0": "t", "r1": "t", "r2": "r3"}

    project.write("held.jsonl", [{"id": "t", "text": TEXT}])
    assert 'dedup.exact.against: no row has the field "dump"' in project.cli("run").err


@pytest.mark.parametrize(
    ("dedup", "message"),
    [
        ({"near": {"per": "dmup"}}, 'dedup.near.per: no row has the field "dmup"'),
        ({"lines": {"per": "dmup"}}, 'dedup.lines.per: no row has the field "dmup"'),
        ({"exact": {"field": "url"}}, 'dedup.exact.field: no row has the field "url"'),
        ({"exact": {"keep": {"lowest": "score"}}}, 'dedup.exact.keep.lowest: no row has the field "score"'),
        ({"exact": {"keep": {"lowest": "dump"}}}, 'keep.lowest: no row has a number or a date in "dump"'),
        ({"exact": {"keep": "score"}}, "dedup.exact.keep: write {highest: FIELD} or {lowest: FIELD}"),
        ({"exact": {"keep": {"highest": "a", "lowest": "b"}}}, "give either highest or lowest"),
        ({"lines": {"keep": {"highest": "a"}}}, 'no setting is called "keep"'),
    ],
)
def test_a_mistake_is_named(project, dedup, message):
    project.write("data/a.jsonl", [{"text": TEXT, "dump": "a"}])
    project.dataset(dedup=dedup)
    said = project.cli("run")
    assert said.code != 0
    assert message in said.err


@pytest.mark.parametrize(("direction", "best"), [("highest", "r2"), ("lowest", "r1")])
def test_large_integers_are_ranked_exactly_and_other_values_are_warned_of(project, direction, best):
    records = [{"n": 2**60 + 2}, {"n": 2**60 + 1}, {"n": 2**60 + 3}, {"n": "May"}]
    assert set(build(project, records, {"exact": {"keep": {direction: "n"}}}).values()) == {best}
    [warning] = project.warnings()
    assert '"n" is no number or ISO 8601 date in 1 of the rows' in warning


def test_a_field_with_nothing_left_to_compare_matches_nothing(project):
    records = [{"url": "#1"}, {"url": "?q=2"}, {"url": []}, {"url": []}, {"url": "a#1"}, {"url": "a"}]
    assert build(project, records, {"exact": {"field": "url", "ignore": "[?#].*"}}) == {"r5": "r4"}
