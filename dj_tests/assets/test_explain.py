import json

from dj_tests.project import docs


def explain(project, key):
    said = project.cli("explain", key, "--json")
    assert said.code == 0, said.err
    return [json.loads(line) for line in said.out.splitlines()]


def build(project):
    lines = [
        {"id": "a.1", "text": "The  first page."},
        {"id": "b", "text": "Tiny"},
        {"id": "c", "text": "The first page."},
    ]
    project.write("data/a.jsonl", "".join(json.dumps(row) + "\n" for row in lines) + "\n{broken\n")
    project.write("data/b.jsonl", [{"id": "d", "text": "Another \x1b[31m page."}])
    rules = ["normalize_whitespace", {"length": {"min_chars": 5}}]
    project.dataset({"path": "data", "id": "id"}, filter=rules, dedup="exact")
    project.build()


def test_a_kept_row_is_traced_from_its_line_to_its_shard(project):
    build(project)
    [trace] = explain(project, "a.1")
    assert [trace] == explain(project, "a%2E1") == explain(project, "data/a.jsonl:1")
    _, filtered, dedup, shards = trace["stages"]
    assert (trace["file"], trace["line"], filtered["text"]) == ("data/a.jsonl", 1, "The first page.")
    assert filtered["rules"] == [
        {"rule": "normalize_whitespace", "changed": True, "chars": [16, 15]},
        {"rule": "length", "signals": {"chars": 15}, "failed": []},
    ]
    assert (dedup["duplicates"], dedup["keys"], shards["split"]) == (1, ["c"], "train")
    with open(shards["shard"], "rb") as shard:
        assert b"a%2E1.txt" in shard.read()


def test_a_row_that_was_set_aside_ends_with_the_reason(project):
    build(project)
    assert "set aside by length: chars is 4" in project.cli("explain", "b").out
    assert "set aside as a duplicate of a%2E1" in project.cli("explain", "c").out
    assert "set aside: not valid JSON" in project.cli("explain", "data/a.jsonl:5").out
    assert r"Another \x1b[31m page." in project.cli("explain", "d").out


def test_an_unknown_key_and_a_stale_dataset_are_told_apart(project):
    build(project)
    assert 'No row has the key "data/a.jsonl:4"' in project.cli("explain", "data/a.jsonl:4").err
    project.delete("data/b.jsonl")
    assert "web: stale" in project.cli("explain", "b").err


def test_lines_are_found_in_packs_and_in_later_ranges(project):
    project.write("data/large.jsonl", docs("large", 400))
    for number in range(12):
        project.write(f"data/{number}.jsonl", docs(number, 3))
    project.dataset({"path": "data", "piece_size": "5kB"})
    project.build()
    for row in project.show()[1::29]:
        [trace] = explain(project, f"{row['_file']}:{row['_line']}")
        assert (trace["key"], trace["stages"][0]["text"]) == (row["_key"], row["text"])
        assert explain(project, row["_key"]) == [trace]


def test_a_document_names_its_pairs_and_a_pair_is_traced_from_its_document(project, model):
    project.write("data/a.jsonl", docs("a", 2))
    datasets = {"web": {"source": "data"}, "pairs": {"from": "web", "qa": {"model": "m"}, "filter": "clean_links"}}
    project.recipe(datasets, models={"m": model.settings})
    project.build()
    _, asked = explain(project, "data/a.jsonl:2")
    keys = asked["stages"][-1]["pairs"]
    assert keys == [row["_key"] for row in project.show(name="pairs") if row["_line"] == 2]
    [pair] = explain(project, keys[0])
    assert (pair["line"], [event["stage"] for event in pair["stages"]]) == (2, ["ingest", "qa", "filter", "shards"])


def test_a_pool_cleans_the_pairs_of_one_member_and_the_documents_of_another(project, model):
    model.answer = lambda passage: "Question: What  is it?\nAnswer: A  page."
    project.write("data/a.jsonl", [{"id": "a", "text": "A  page."}])
    datasets = {
        "web": {"source": {"path": "data", "id": "id"}},
        "pairs": {"from": "web", "qa": {"model": "m"}},
        "both": {"from": ["web", "pairs"], "filter": "normalize_whitespace"},
    }
    project.recipe(datasets, models={"m": model.settings})
    project.build()
    rows = {row["_key"]: row for row in project.show(name="both")}
    assert (rows["web-a"]["text"], rows["pairs-a-q0-0"]["query"]) == ("A page.", "What is it?")
    for key, row in rows.items():
        [trace] = explain(project, key)
        [cleaner] = trace["stages"][1]["rules"]
        assert (cleaner["changed"], cleaner["chars"][1]) == (True, len(row["text"]))
