import random

import pytest

from dj_assets.stages.dedup.config import Near
from dj_tests.pages import english_pages, nearest_earlier, paragraphs, with_planted_edits
from dj_tests.project import docs

DOC = {"text": "The same page, twice."}


def essay(seed, words=120):
    chance = random.Random(seed)
    return " ".join(f"w{chance.randrange(5000)}" for _ in range(words))


def rows(*texts):
    return [{"text": text} for text in texts]


def dropped_lines(project, texts, dedup):
    project.write("data/a.jsonl", rows(*texts))
    project.dataset(dedup=dedup)
    project.build()
    return [row["_line"] for row in project.show("--rejected")]


@pytest.mark.parametrize("method", ["exact", "near", "simhash"])
def test_deleting_the_survivor_brings_its_duplicate_back(project, method):
    project.write("data/day_10", [DOC])
    project.write("data/day_2", [DOC])
    project.dataset(dedup=method)
    project.build()
    [survivor], [duplicate] = project.show(), project.show("--rejected")
    assert (survivor["_file"], duplicate["_duplicate_of"]) == ("data/day_2", survivor["_key"])
    project.delete("data/day_2")
    project.build()
    assert [row["_key"] for row in project.show()] == [duplicate["_key"]]


@pytest.mark.parametrize("memory", ["2GB", "1MB"])
def test_the_first_copy_survives_across_packs_ranges_and_filters(project, memory):
    chance, pool, first = random.Random(0), docs("pool", 9000), {}
    for number in range(30):
        rows = chance.choices(pool, k=4000 if number % 10 == 3 else 200)
        project.write(f"data/{number}.jsonl", rows)
        for line, row in enumerate(rows, 1):
            if len(row["text"]) >= 30:
                first.setdefault(row["text"], (f"data/{number}.jsonl", line))
    source = {"path": "data", "piece_size": "100kB"}
    project.dataset(source, {"memory": memory}, filter=[{"length": {"min_chars": 30}}], dedup="exact")
    project.build()
    assert [(row["text"], (row["_file"], row["_line"])) for row in project.show()] == list(first.items())
    texts = {row["_key"]: row["text"] for row in project.show()}
    assert all(texts[row["_duplicate_of"]] == row["text"] for row in project.show("--rejected", "--stage", "dedup"))


@pytest.mark.parametrize(
    ("settings", "dropped"),
    [({}, []), ({"strip": True}, [2]), ({"lowercase": True}, [3]), ({"ignore": r"[\d ]"}, [2, 4])],
)
def test_exact_dedup_overlooks_only_what_it_is_told_to(project, settings, dropped):
    assert dropped_lines(project, ["Page 1", " Page 1", "PAGE 1", "Page 2"], {"exact": settings}) == dropped


@pytest.mark.parametrize("method", ["near", "simhash"])
def test_layout_and_case_make_no_difference_and_short_texts_are_told_apart(project, both_kernels, method):
    text = essay(1)
    texts = [text, essay(2), text.upper().replace(" ", ",\n"), "yes", "no", "Yes!", "", "?!", "...", "?!", ""]
    assert dropped_lines(project, texts, method) == [3, 6, 10, 11]


@pytest.mark.parametrize("method", ["near", "simhash"])
def test_signatures_are_the_same_interpreted_and_compiled(project, monkeypatch, method):
    digests = []
    for patience in (float("inf"), 0):
        monkeypatch.setattr("dj_assets.kernels.interpreter_seconds_left", patience)
        project.write("data/a.jsonl", rows(essay(1), "日本語のテキスト", ""))
        project.recipe({"web": {"source": "data", "dedup": method}}, output=f"out{patience}")
        digests += [result.table().digest for result in project.build()["web/dedup_summary"].results.values()]
    assert digests[0] == digests[1]


def test_a_chain_of_edits_is_one_cluster_whose_first_survives(project):
    words = essay(3, 1000).split()
    steps = [" ".join(words[start : start + 400]) for start in range(0, 600, 10)]
    random.Random(0).shuffle(steps)
    assert dropped_lines(project, steps, "near") == list(range(2, 61))
    assert {row["_duplicate_of"] for row in project.show("--rejected")} == {project.show()[0]["_key"]}


def test_near_dedup_follows_exact_jaccard_on_real_pages(project, real_data):
    texts = with_planted_edits(english_pages(500))
    dropped, nearest = {line - 1 for line in dropped_lines(project, texts, "near")}, nearest_earlier(texts)
    alike = {number for number, similarity in enumerate(nearest) if similarity >= 0.85}
    assert len(alike) > 200
    assert len(alike & dropped) >= 0.99 * len(alike)
    assert min(nearest[number] for number in dropped) > 0.35
    assert len(dropped) == pytest.approx(sum(1 - (1 - similarity**8) ** 14 for similarity in nearest), rel=0.06)


def test_simhash_drops_exactly_the_hashes_within_its_distance(project):
    from dj_assets.store.tables import read_table
    from dj_resources.storage import Storage

    texts = [f"{essay(n % 10, 300)} {essay(n + 100, 3 + n // 10)}" for n in range(200)]
    dropped = dropped_lines(project, texts, "simhash")
    [signed] = project.build()["web/dedup_summary"].results.values()
    [batch] = read_table(Storage().folder(str(project.out)), signed.table())
    hashes, clusters = [value % 2**64 for value in batch["check"].to_pylist()], []
    for line, value in enumerate(hashes, 1):
        near = [each for each in clusters if any((value ^ hashes[n - 1]).bit_count() <= 4 for n in each)]
        clusters = [each for each in clusters if each not in near] + [{line}.union(*near)]
    assert 10 < len(clusters) < 190
    assert dropped == sorted(set(range(1, 201)) - set(map(min, clusters)))


@pytest.mark.parametrize("language", ["zh", "th", "ru"])
def test_other_scripts_are_matched_through_an_edit_and_not_otherwise(project, real_data, language):
    texts = [text for text in paragraphs(real_data, language) if len(text) > 200]
    edited = [text[:100] + text[101:] for text in texts]
    dropped = dropped_lines(project, texts + edited, "near")
    assert min(dropped) > len(texts)
    assert len(dropped) >= 0.97 * len(texts)


def test_a_threshold_chooses_the_bands():
    assert Near(threshold=0.7).banding == (25, 10)  # As datasketch and Data-Juicer choose.


def test_a_new_file_is_signed_alone_and_other_pieces_keep_their_shards(project):
    for number in range(4):
        project.write(f"data/{number}.jsonl", rows(essay(number), essay(number + 10)))
    project.dataset({"path": "data", "pack_under": 0}, dedup="near")
    project.build()
    project.write("data/1a.jsonl", rows(essay(3) + " more", essay(50)))
    computed = project.computed()
    assert (computed["web/dedup_summary"], computed["web/dedup"], computed["web/shards"]) == (1, 2, 2)
    assert [(row["_file"], row["_reason"]) for row in project.show("--rejected")] == [
        ("data/3.jsonl", "near duplicate")
    ]
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize("method", ["exact", "near"])
def test_rows_that_another_dataset_has_are_set_aside_and_come_back_without_it(project, method):
    project.write("data/a.jsonl", rows(essay(1), essay(2), essay(1), essay(3), essay(3)))
    project.write("held/z.jsonl", rows(essay(9), essay(1), essay(1)))
    project.recipe({"web": {"source": "data", "dedup": {method: {"against": "test"}}}, "test": {"source": "held"}})
    project.run()
    held, own = project.show(name="test")[1]["_key"], project.show()[1]["_key"]
    found = [(row["_line"], row["_duplicate_of"], row["_duplicate_in"]) for row in project.show("--rejected")]
    assert found == [(1, held, "test"), (3, held, "test"), (5, own, None)]
    project.write("held/z.jsonl", rows(essay(9)))
    assert "web/dedup_summary" not in project.computed()
    assert project.texts() == [essay(1), essay(2), essay(3)]


def test_little_memory_gives_the_same_verdicts_with_a_large_cluster(project):
    chance = random.Random(0)
    for number in range(3):
        texts = [essay(chance.choice([0, chance.randrange(9000)]), 12) for _ in range(12_000)]
        project.write(f"data/{number}.jsonl", rows(*texts))
    verdicts = []
    for memory in ("2GB", "1MB"):
        project.recipe({"web": {"source": "data", "dedup": "near"}}, output=memory, compute={"memory": memory})
        project.build()
        verdicts.append([(row["_key"], row["_duplicate_of"]) for row in project.show("--rejected")])
    assert verdicts[0] == verdicts[1]
    assert len(project.texts()) == len(set(project.texts("--stage", "ingest")))


@pytest.mark.parametrize(
    ("dedup", "message"),
    [
        ("neat", 'no kind of dedup is called "neat". Did you mean "near"?'),
        ({"near": {"against": "tset"}}, 'no dataset is called "tset"'),
        ({"near": {"against": "web"}}, "it is made from itself"),
        ({"near": {"threshold": 0.8, "bands": 3}}, "dedup.near.bands: give either bands and rows"),
        ({"simhash": {"distance": 6}}, "more blocks than distance"),
        ({"exact": {"ignore": "(?=a)"}}, "dedup.exact.ignore: this regular expression cannot be used"),
    ],
)
def test_a_mistake_in_dedup_is_named(project, dedup, message):
    project.dataset(dedup=dedup)
    assert message in project.cli("check").err
