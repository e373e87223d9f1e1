"""The merge of exact, near and simhash gives the same duplicates whatever came before, and however it is spread."""

import itertools
import json
import os
import random
from collections import Counter

import pytest

from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.pipeline import build_pipelines
from dj_assets.stages.dedup.merge import duplicate_tables, pieces, scratch
from dj_assets.store import sorted_files, table_bundles
from dj_assets.store.records import load_result
from dj_assets.store.tables import read_table
from dj_resources.errors import UserError
from dj_resources.storage import Entry
from dj_resources.storage.disk import DiskFolder
from dj_tests import THOROUGH
from dj_tests.project import docs

LOOSE_NEAR = {"ngram": 1, "bands": 3, "rows": 2}
"""Texts of a few words match in chains, which a deletion can break."""
METHODS = {
    "exact": {"exact": {"field": "url", "per": "lang"}},
    "near": {"near": LOOSE_NEAR},
    "near-keep-against": {"near": LOOSE_NEAR | {"keep": {"highest": "score"}, "against": "test"}},
    "simhash": {"simhash": {"ngram": 1, "distance": 9, "blocks": 10, "against": "test"}},
}


@pytest.fixture
def scaled_down(monkeypatch):
    """Makes a few rows go every way that millions do."""
    monkeypatch.setattr(pieces, "SMALL_DATASET_PIECES", 0)
    monkeypatch.setattr(duplicate_tables, "MAX_UNBUNDLED_PIECES", 4)
    monkeypatch.setattr(table_bundles, "MAX_SPARSE_BUNDLES", 2)
    monkeypatch.setattr(sorted_files, "BLOCK_ROWS", 8)
    monkeypatch.setattr(sorted_files, "TAIL_BYTES", 100)
    monkeypatch.setattr(sorted_files, "MAX_GAP_BYTES", 0)
    monkeypatch.setattr(sorted_files, "MAX_READ_BYTES", 2000)
    monkeypatch.setattr(scratch, "WORKING_BYTES_PER_ROW", 10**12)
    monkeypatch.setattr(scratch, "MIN_CHUNK_ROWS", 40)
    monkeypatch.setattr(scratch, "ARRAY_MEMORY_SHARE", 1e-7)


def write_recipe(project, dedup, pack_under=0, **settings):
    web = {"source": {"path": "data", "pack_under": pack_under}, "dedup": dedup, "shards": False}
    project.write("test/always.jsonl", [{"text": "Always.", "url": "", "lang": "a"}])
    project.recipe({"web": web, "test": {"source": "test", "shards": False}}, **{"partitions": 3} | settings)


def run_until(project, stage):
    """Run the steps before the given one, and return the plan and that step."""
    plan = project.plan()
    [step] = (step for step in build_pipelines(plan.recipe_file)["web"].steps if step.stage == stage)
    for ancestor in step.ancestors:
        run_step(plan, ancestor, None, Progress())
    return plan, step


def rows_of(plan, table):
    return [row for batch in read_table(plan.store.output, table) for row in batch.to_pylist()]


def merged_duplicates(plan, merge):
    """The dataset and the key of each duplicate's survivor, by the duplicate's key."""
    [result] = run_step(plan, merge, None, Progress()).results.values()
    found = {}
    for piece, summary in plan.require_all(merge.summary).items():
        keys = [row["_key"] for row in rows_of(plan, summary.table())]
        for row in rows_of(plan, result.table(piece.name)):
            found[keys[row["position"]]] = (row.get("_duplicate_in") or "web", row["_duplicate_of"])
    assert result.rows + len(found) == sum(summary.rows for summary in plan.require_all(merge.summary).values())
    return found


def duplicates_by_comparing_all_pairs(plan, merge):
    documents = []
    for summary in merge.summaries:
        dataset = summary.upstream.name
        file_order = [file.id for file in plan.sources.files(dataset)]
        rows = []
        for piece, result in plan.require_all(summary).items():
            fields = [
                json.loads(row["_fields"] or "{}")
                for row in rows_of(plan, plan.result(summary.upstream, piece).table())
            ]
            rows += [
                row | more | {"in": dataset} for row, more in zip(rows_of(plan, result.table()), fields, strict=True)
            ]
        documents += sorted(rows, key=lambda row, order=file_order: order.index(row["_file"]))

    def match(first, second):
        differing_bits = ((first.get("check", 0) ^ second.get("check", 0)) % 2**64).bit_count()
        compared = first.get("has_value", True) and second.get("has_value", True)
        is_near = differing_bits <= getattr(merge.config, "distance", 0)
        return compared and is_near and not set(first["bands"]).isdisjoint(second["bands"])

    cluster_of = [{number} for number in range(len(documents))]
    for first, second in itertools.combinations(range(len(documents)), 2):
        if second not in cluster_of[first] and match(documents[first], documents[second]):
            joined = cluster_of[first] | cluster_of[second]
            for number in joined:
                cluster_of[number] = joined

    def preference(number):
        is_own = documents[number]["in"] == "web"
        return is_own, -documents[number].get("score", -1) if is_own and merge.config.keep else 0, number

    survivors = [documents[min(cluster, key=preference)] for cluster in cluster_of]
    pairs = zip(documents, survivors, strict=True)
    return {row["_key"]: (kept["in"], kept["_key"]) for row, kept in pairs if row["in"] == "web" and kept is not row}


def random_rows(rng):
    def row():
        start = rng.randrange(40)
        text = " ".join(f"w{word}" for word in range(start, start + rng.choice([3, 3, 5])))
        optional = {"url": f"u{rng.randrange(12)}", "score": rng.randrange(4)}
        return {"text": text, "lang": rng.choice("ab")} | {
            key: value for key, value in optional.items() if rng.random() < 0.8
        }

    return [row() for _ in range(rng.choice([0, 1, 2, 5, 14]))]


@pytest.mark.parametrize("spread", [False, True], ids=["one-step", "spread"])
@pytest.mark.parametrize("method", METHODS)
def test_any_history_gives_what_comparing_all_pairs_gives(project, scaled_down, method, spread):
    rng = random.Random(f"{method} {spread}")
    project.write("data/always.jsonl", [{"text": "w1 w2 w3", "url": "u0", "lang": "a", "score": 1}])
    duplicate_count = 0
    for _ in range(300 if THOROUGH else 14):
        for _ in range(rng.choice([1, 1, 4])):
            name = f"{rng.choice(['data'] * 5 + ['test'])}/{rng.randrange(10)}.jsonl"
            project.write(name, random_rows(rng))
            if rng.random() < 0.25:
                project.delete(name)
        is_usual = rng.random() < 0.8
        spread_now = spread if is_usual else rng.random() < 0.5
        write_recipe(project, METHODS[method], pack_under=0 if is_usual else 400, spread_merges=spread_now)
        plan, merge = run_until(project, "dedup_merge")
        expected = duplicates_by_comparing_all_pairs(plan, merge)
        assert merged_duplicates(plan, merge) == expected
        duplicate_count += len(expected)
    assert duplicate_count > 20


@pytest.mark.parametrize("spread", [False, True], ids=["one-step", "spread"])
def test_deleting_the_document_that_joins_two_others_splits_their_cluster(project, scaled_down, spread):
    left, right = (" ".join(f"{side}{number}" for number in range(20)) for side in "lr")
    for name, text in {"a": left, "b": f"{left} {right}", "c": right, "d": right}.items():
        project.write(f"data/{name}.jsonl", [{"text": text}])
    write_recipe(project, {"near": {"ngram": 1, "bands": 30, "rows": 1}}, spread_merges=spread)
    project.build()
    assert project.texts() == [left]
    project.delete("data/b.jsonl")
    project.build()
    assert project.texts() == [left, right]


def write_copies(project, file_count):
    for number in range(file_count):
        project.write(f"data/{number}.jsonl", [*docs(f"file {number}", 1), {"text": f"Shared {number // 2}."}] * 2)


def test_a_new_file_opens_no_other_signatures_and_writes_no_other_table(project, monkeypatch):
    write_copies(project, 70)
    write_recipe(project, "near")
    [before] = run_step(*run_until(project, "dedup_merge"), None, Progress()).results.values()
    project.write("data/new.jsonl", [{"text": "Shared 3."}])
    plan, merge = run_until(project, "dedup_merge")

    blobs_used = set()
    for method in ("open", "read", "stat"):
        original = getattr(DiskFolder, method)

        def noting(folder, path, *arguments, original=original, **options):
            if "blobs" in path:
                blobs_used.add(path)
            return original(folder, path, *arguments, **options)

        monkeypatch.setattr(DiskFolder, method, noting)
    [after] = run_step(plan, merge, None, Progress()).results.values()

    signatures = {piece.name: result.table().stream.path for piece, result in plan.require_all(merge.summary).items()}
    assert [name for name, path in signatures.items() if path in blobs_used] == ["data/new.jsonl#0"]
    assert len(blobs_used) < 15
    assert after.tables.items() - before.tables.items() == {("data/new.jsonl#0", after.table("data/new.jsonl#0"))}
    assert merged_duplicates(plan, merge) == duplicates_by_comparing_all_pairs(plan, merge)


def index_files(project):
    return sorted(project.out.glob(".work/blobs/*.sorted"))


def test_a_small_dataset_keeps_no_index_even_if_it_once_was_large(project):
    write_copies(project, 65)
    write_recipe(project, "near")
    project.build()
    assert index_files(project)
    project.delete("data/0.jsonl")
    project.build()
    assert project.cli("gc", "--delete").code == 0
    assert index_files(project) == []
    assert list(project.out.glob(".work/records/dedup_cache/*")) == []


@pytest.mark.parametrize("spread", [False, True], ids=["one-step", "spread"])
def test_gc_keeps_the_current_index_which_does_not_grow_with_the_history(project, scaled_down, spread):
    def collected_size():
        project.build()
        assert project.cli("gc", "--delete").code == 0
        return sum(path.stat().st_size for path in index_files(project))

    write_copies(project, 8)
    write_recipe(project, "near", spread_merges=spread)
    first_size = collected_size()
    for edit in range(16):
        project.write(f"data/{edit % 8}.jsonl", [*docs(f"edit {edit}", 1), {"text": f"Shared {edit // 2}."}] * 2)
        run_step(*run_until(project, "dedup_merge"), None, Progress())
    assert first_size / 2 < collected_size() < 2 * first_size
    assert len(list(project.out.glob(".work/blobs/*.bundle"))) <= 3

    caches = list(project.out.glob(".work/records/dedup_cache/*"))
    assert len(caches) == (7 if spread else 3)
    assert all(load_result(project.plan().store.output, "dedup_cache", path.stem) for path in caches)


def damage(path, offset):
    """Keeps the size and the time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[offset % len(data)] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("offset", [None, 200, -1, -12, -24, -40], ids=str)
def test_losing_or_damaging_the_index_changes_nothing(project, scaled_down, monkeypatch, offset):
    write_copies(project, 4)
    write_recipe(project, "near")
    run_step(*run_until(project, "dedup_merge"), None, Progress())
    monkeypatch.setattr(Entry, "matches_stamp", lambda entry, stamp: True)
    assert len(index_files(project)) == 4
    for number in range(4):
        path = index_files(project)[number]
        path.unlink() if offset is None else damage(path, offset)
        project.write(f"data/new {number}.jsonl", [{"text": "Shared 0."}, {"text": "Shared 1."}])
        plan, merge = run_until(project, "dedup_merge")
        assert merged_duplicates(plan, merge) == duplicates_by_comparing_all_pairs(plan, merge)


def test_silent_damage_to_a_spread_index_fails_one_run_and_is_mended_by_the_next(project, scaled_down, monkeypatch):
    write_copies(project, 4)
    write_recipe(project, "near", spread_merges=True, partitions=1)
    [bands] = project.build()["web/dedup_split"].results.values()
    monkeypatch.setattr(Entry, "matches_stamp", lambda entry, stamp: True)
    damage(project.out / bands.files["bands 0"].path, -1)
    project.write("data/new.jsonl", [{"text": "Shared 0."}])
    with pytest.raises(UserError, match="was damaged"):
        project.build()
    plan, merge = run_until(project, "dedup_merge")
    assert merged_duplicates(plan, merge) == duplicates_by_comparing_all_pairs(plan, merge)


def test_silent_damage_to_a_table_that_the_merge_reuses_is_noticed(project, scaled_down, monkeypatch):
    write_copies(project, 6)
    write_recipe(project, "exact")
    run_step(*run_until(project, "dedup_merge"), None, Progress())
    monkeypatch.setattr(Entry, "matches_stamp", lambda entry, stamp: True)
    [bundle] = project.out.glob(".work/blobs/*.bundle")
    damage(bundle, bundle.read_bytes().index(b"-0-000"))
    project.write("data/new.jsonl", docs("new", 1))
    with pytest.raises(UserError, match="was damaged"):
        project.build()
    project.build()
    assert not any(",0-000" in row["_duplicate_of"] for row in project.show("--rejected"))


def test_spreading_computes_only_its_own_steps_and_a_new_file_only_its_partition(project):
    write_copies(project, 6)
    web = {"source": {"path": "data", "pack_under": 0}, "dedup": "near"}
    project.recipe({"web": web}, partitions=3)
    project.build()
    published = project.published()
    project.recipe({"web": web}, partitions=3, spread_merges=True)
    assert project.computed() == {"web/dedup_split": 3, "web/dedup_match": 3}
    assert project.published() == published
    project.write("data/new.jsonl", [{"text": "Shared 0."}])
    computed = Counter(project.computed())
    assert [computed[f"web/dedup{suffix}"] for suffix in ("_split", "_match", "_merge", "")] == [1, 3, 1, 1]
