"""`shards.mix` fills shards with the rows of many pieces, and a run that leaves many tiny shards says so."""

import random
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from dj_assets.stages.shards.mixing.dataset import runs
from dj_assets.stages.shards.mixing.neighbours.bundles import cut_bundles
from dj_tests.loaders import energon, in_order

SOURCE = {"path": "data", "pack_under": 0, "id": "id"}
SPLITS = {"train": 0.8, "val": 0.2}
FORMS = ["dataset", "neighbours"]


def rows(label, count):
    """Some ids are too long for a tar's header, and some are not ASCII. Both make a sample larger."""
    draw = random.Random(label)
    return [
        {
            "id": f"{label}-{n}" + draw.choice(["", "", "", "é", "x" * 85, "x" * 120]),
            "text": f"Row {n} of {label}." + " More." * draw.choice([0, 3, 90, 400]),
            "lang": draw.choice(["en", "en", "de", None]),
        }
        for n in range(count)
    ]


def write_files(project, files, rows_each):
    for number in range(files):
        project.write(f"data/f{number}.jsonl", rows(f"f{number}", rows_each))


def sample_sizes(shard):
    return np.diff(np.fromfile(f"{shard}.idx", "<u8")).tolist()


def assert_full(shards, max_bytes, max_samples=None):
    """No shard has room for the first sample of the next."""
    assert len(shards) > 2
    for shard, following in pairwise(shards):
        size, count = shard.stat().st_size, len(sample_sizes(shard))
        assert size <= max_bytes or count == 1
        assert count == max_samples or size + sample_sizes(following)[0] > max_bytes


def shard_names(project, name="web", splits=("train",)):
    return [shard.name for split in splits for shard in project.shards(name, split)]


def test_960_rows_in_92_tiny_shards_get_a_warning_and_either_form_gives_one_shard(project):
    for number in range(92):
        project.write(f"data/f{number}.jsonl", rows(f"f{number}", 11 if number < 40 else 10))
    project.dataset(SOURCE)
    [warning] = project.warnings()
    assert '92 of the 92 shards of the split "train" are tiny' in warning
    assert "Set shards.mix to dataset" in warning
    unmixed = project.samples()
    version = project.version()
    project.dataset(SOURCE, shards={"mix": False})
    assert project.warnings() == []
    assert project.version() == version

    for mix in ("dataset", "neighbors"):
        project.dataset(SOURCE, shards={"mix": mix, "max_bytes": "500MB"})
        assert project.warnings() == []
        assert len(project.shards()) == 1
        assert project.samples() == unmixed
        loaded = {sample.__key__.split("/")[-1]: sample.text for sample in energon(project.out / "web.yaml")}
        assert loaded == {key: parts["txt"] for key, parts in unmixed.items()}
        assert len(loaded) == 960
    assert list(project.samples()) == list(unmixed)  # Neighbours keep their order.


@pytest.mark.parametrize(("files", "shards"), [(12, {}), (1, {"max_samples": 1}), (1, {"group_by": "id"})])
def test_a_few_small_shards_or_those_that_were_asked_for_get_no_warning(project, files, shards):
    write_files(project, files, 48 // files)
    project.dataset(SOURCE, shards=shards)
    assert project.warnings() == []


def test_an_unknown_form_is_refused_with_the_choices(project):
    project.dataset(shards={"mix": True})
    said = project.cli("check")
    assert said.code != 0
    assert "shards.mix" in said.err
    assert "neighbours" in said.err


@pytest.mark.parametrize(
    "limits", [{"max_bytes": 30_000}, {"max_bytes": 30_000, "max_samples": 9}, {"max_bytes": 4000}]
)
def test_shuffled_shards_are_full_and_have_every_sample_in_its_split(project, limits):
    write_files(project, 6, 30)
    project.write("data/held_out.jsonl", rows("held_out", 40))
    splits = SPLITS | {"test": {"files": "held_out.jsonl"}}
    datasets = {
        "web": {"source": SOURCE, "splits": splits, "shards": {"mix": "dataset", **limits}},
        "unmixed": {"from": "web"},
    }
    project.recipe(datasets)
    project.build()
    for split in splits:
        assert_full(project.shards(split=split), **limits)
        assert project.samples(split=split) == project.samples("unmixed", split)
    counts = [(project.version(name) / "counts.json").read_text() for name in datasets]
    assert counts[0] == counts[1]


def test_the_shuffled_shards_depend_on_the_seed_and_not_on_how_the_work_is_divided(project, monkeypatch):
    write_files(project, 3, 60)

    def build(source=SOURCE, dataset=(), seed=None, **settings):
        shutil.rmtree(project.out, ignore_errors=True)
        shards = {"mix": "dataset", "max_bytes": 20_000, "shuffle_seed": seed}
        project.recipe({"web": {"source": source, "splits": SPLITS, "shards": shards, **dict(dataset)}}, **settings)
        project.build()
        return shard_names(project, splits=SPLITS)

    first = build(partitions=1)
    monkeypatch.setattr(runs, "MIN_TABLE_BYTES", 1000)
    assert build(SOURCE | {"piece_size": 9000}, partitions=5, compute={"workers": 3, "memory": "1MB"}) == first
    assert build(dataset={"partition_by": "file"}, seed=0, compute={"workers": 1}) == first
    assert not set(build(seed=1)) & set(first)


def test_the_shuffle_is_as_good_as_a_random_permutation(project):
    files, rows_each, shard_count = 10, 400, 20
    for file in range(files):
        project.write(f"data/f{file}.jsonl", [{"text": str(file * rows_each + n)} for n in range(rows_each)])
    total = files * rows_each
    project.dataset({"path": "data", "pack_under": 0}, shards={"mix": "dataset", "max_samples": total // shard_count})
    project.build()
    order = np.array([int(sample.text) for sample in in_order(project.out / "web.yaml")])
    assert sorted(order) == list(range(total))

    # Each bound is 4 standard deviations of the statistic under a uniform permutation.
    assert abs(np.corrcoef(order, np.arange(total))[0, 1]) < 4 / total**0.5
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 4 / total**0.5
    assert abs((np.diff(order) > 0).sum() - (total - 1) / 2) < 4 * (total / 12) ** 0.5
    rows_by_shard_and_file = np.array([np.bincount(shard // rows_each) for shard in order.reshape(shard_count, -1)])
    expected = rows_each / shard_count
    chi_square = ((rows_by_shard_and_file - expected) ** 2 / expected).sum()
    degrees = (files - 1) * (shard_count - 1)
    assert abs(chi_square - degrees) < 4 * (2 * degrees) ** 0.5


def test_a_new_file_is_sorted_in_its_own_partition_alone_and_a_new_size_sorts_nothing(project):
    write_files(project, 6, 10)
    project.dataset(SOURCE, shards={"mix": "dataset"})
    project.build()
    project.write("data/new.jsonl", rows("new", 3))
    assert project.computed()["web/shards_shuffle"] == 1
    project.dataset(SOURCE, shards={"mix": "dataset", "max_bytes": 20_000})
    assert "web/shards_shuffle" not in project.computed()
    assert project.cli("gc", "--delete", "--keep", 1).code == 0
    assert project.computed() == {}


def test_a_new_edited_or_deleted_file_rewrites_few_shards_of_neighbours(project):
    write_files(project, 60, 5)
    max_bytes = 60_000
    project.dataset(SOURCE, shards={"mix": "neighbours", "max_bytes": max_bytes})
    project.build()
    sizes = [shard.stat().st_size for shard in project.shards()]
    assert 15 < len(sizes) < 25
    assert max(sizes) <= max_bytes
    assert np.mean(sizes) > 0.7 * max_bytes

    changes = [
        lambda: project.write("data/f0a.jsonl", rows("new", 5)),
        lambda: project.write("data/f20.jsonl", rows("edited", 7)),
        lambda: project.delete("data/f33.jsonl"),
    ]
    rewritten = []
    for change in changes:
        before = shard_names(project)
        change()
        computed = project.computed()
        rewritten.append(len(set(shard_names(project)) - set(before)))
        assert computed["web/shards"] <= 4  # The piece itself, and the hosts of the bundles near it.
        assert list(project.samples()) == [row["_key"] for row in project.show()]
    assert min(rewritten) >= 1
    assert max(rewritten) <= 6  # Those of two bundles.
    assert np.mean(rewritten) <= 4


def test_a_new_piece_changes_few_of_many_bundles():
    draw = random.Random(0)
    loads = {f"part-{number:05}": draw.uniform(0.02, 0.2) for number in range(0, 4000, 2)}

    def bundles(loads):
        names = sorted(loads)
        return {tuple(names[cut.start : cut.stop]) for cut in cut_bundles(names, [loads[name] for name in names])}

    before = bundles(loads)
    bundle_loads = np.array([sum(map(loads.get, bundle)) for bundle in before])
    assert sum(map(len, before)) == len(loads)
    assert bundle_loads.min() >= 1.5
    assert bundle_loads.sum() / np.ceil(bundle_loads).sum() > 0.75
    changed = [len(bundles(loads | {f"part-{number:05}": 0.1}) - before) for number in range(1, 4000, 80)]
    assert np.mean(changed) < 1.6
    assert max(changed) <= 5


def test_a_small_split_is_combined_over_more_neighbours_and_a_seed_shuffles_each_bundle(project):
    write_files(project, 20, 12)
    shards = {"mix": "neighbours", "max_samples": 30, "shuffle_seed": 1}
    project.dataset(SOURCE, splits={"train": 0.93, "val": 0.07}, shards=shards)
    project.build()
    assert len(project.shards(split="val")) == 1
    assert len(project.shards()) <= 10
    files = [key.split("-")[0] for key in project.samples()]
    assert sum(first != second for first, second in pairwise(files)) > len(files) / 2


@pytest.mark.parametrize("mix", FORMS)
def test_a_dataset_without_rows_is_treated_as_it_is_without_mixing(project, mix):
    write_files(project, 2, 3)
    said = []
    for shards in ({}, {"mix": mix}):
        project.dataset(SOURCE, filter=[{"length": {"min_chars": 9999}}], shards=shards)
        said.append(project.warnings())
    assert said[0] == said[1] != []


@pytest.mark.parametrize("mix", FORMS)
def test_the_commands_work_with_named_partitions(project, mix):
    write_files(project, 3, 20)
    shards = {"mix": mix, "max_samples": 25}
    project.dataset(SOURCE, partition_by="file", splits=SPLITS, shards=shards)
    project.run()
    assert "stale" not in project.cli("status").out
    shown = project.show()
    assert Counter(row["_split"] for row in shown) == {split: len(project.samples(split=split)) for split in SPLITS}
    for row in shown[::13]:
        explained = project.cli("explain", row["_key"]).out
        [shard] = [shard for shard in project.shards(split=row["_split"]) if shard.name in explained]
        assert f"{row['_key']}.txt".encode() in shard.read_bytes()
    for command in (["verify"], ["report"], ["run", "--limit", 5]):
        said = project.cli(*command)
        assert said.code == 0, said.err


@pytest.mark.parametrize("mix", FORMS)
def test_pieces_that_host_no_shard_keep_their_own_counts_so_a_second_run_publishes_nothing(project, mix):
    for name, count in {"a": 9, "b": 0, "c": 4, "d": 2}.items():
        project.write(f"data/{name}.jsonl", [*rows(name, count), {"id": name, "text": "Short"}])
    web = {"source": SOURCE, "filter": [{"length": {"min_chars": 6}}], "shards": {"mix": mix}}
    project.recipe({"web": web}, partitions=1)
    project.build()
    outcomes = project.build()
    assert [result.rows for result in outcomes["web/export"].results.values()] == [9, 0, 4, 2]
    assert not outcomes["web/publish"].computed
