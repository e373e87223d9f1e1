"""`shards.mix` with groups, packs, blocks, media, pools, exports and blends, beside the same dataset without it."""

import json
import random
import shutil
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dj_resources.errors import UserError
from dj_tests.assets.blends.members import PAIR
from dj_tests.assets.stages import test_chat_packs as chat_packs
from dj_tests.assets.stages.test_media import image, parts, tar
from dj_tests.assets.stages.test_shard_groups import group_shards, keys_by_group
from dj_tests.assets.stages.test_shard_mixing import FORMS, SOURCE, SPLITS, assert_full, rows, shard_names, write_files
from dj_tests.loaders import energon
from dj_tests.project import click

pytestmark = pytest.mark.parametrize("mix", FORMS)


def counts(project, name="web"):
    return json.loads((project.version(name) / "counts.json").read_text())


def write_arrays(project, name, **columns):
    (project.folder / "data").mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), project.folder / "data" / name)


def assert_full_whatever_the_partitions(project, dataset):
    assert_full(project.shards(), dataset["shards"]["max_bytes"])
    names = shard_names(project)
    shutil.rmtree(project.out)
    project.recipe({"web": dataset}, partitions=1, compute={"memory": "1MB"})
    project.build()
    assert shard_names(project) == names


def test_each_group_has_shards_of_its_own(project, mix):
    write_files(project, 5, 40)
    shards = {"group_by": "lang", "max_bytes": 40_000}
    project.recipe(
        {"web": {"source": SOURCE, "shards": shards | {"mix": mix}}, "apart": {"from": "web", "shards": shards}}
    )
    project.build()
    assert counts(project)["groups"] == counts(project, "apart")["groups"]
    mixed, apart = (keys_by_group(project, name) for name in ("web", "apart"))
    assert {group: sorted(keys) for group, keys in mixed.items()} == {group: sorted(apart[group]) for group in apart}
    assert len(project.shards()) < len(project.shards("apart"))
    if mix == "dataset":
        for shards_of_group in group_shards(project).values():
            assert_full(shards_of_group, 40_000)


@pytest.mark.parametrize(("length", "longest"), [(16, 40), (4, 600), (200, 3)])
def test_packed_sequences_have_every_document_once_even_if_it_spans_shards(project, mix, length, longest):
    draw = random.Random(1)
    documents = {}
    for file in range(6):
        count = max(1, 500 // longest) * (10 if longest < length else 1)
        ids = [f"{file}-{n}" + "x" * draw.choice([0, 76, 78]) for n in range(count)]
        tokens = [[len(documents) + n + 1] * draw.randint(0, longest) for n in range(count)]
        documents |= dict(zip(ids, tokens, strict=True))
        write_arrays(project, f"{file}.parquet", id=ids, tokens=tokens)
    dataset = {"source": SOURCE, "shards": {"mix": mix, "pack": length, "max_bytes": 40_000}}
    project.recipe({"web": dataset})
    project.build()

    sequences = list(project.samples().values())
    segments = [each["tokens.npy"][start:end] for each in sequences for start, end in pairwise(each["boundaries.npy"])]
    assert all(len(set(segment)) == 1 for segment in segments)
    stream = np.concatenate(segments)
    whole_documents = np.split(stream, np.flatnonzero(np.diff(stream)) + 1)
    assert sorted(tokens.tolist() for tokens in whole_documents) == sorted(filter(None, documents.values()))
    train = counts(project)["splits"]["train"]
    assert (train["rows"], train["tokens"], train["samples"]) == (len(documents), len(stream), len(sequences))
    if mix == "dataset":
        assert len(sequences) == -(-len(stream) // length)
        assert_full_whatever_the_partitions(project, dataset)


def test_blocks_of_a_table_take_rows_from_many_files(project, mix):
    for day in range(5):
        project.write(f"data/day_{day}", "".join(click(n % 2, [day, n], [f"{n:x}"]) for n in range(70)))
    source = {"path": "data", "format": "criteo", "pack_under": 0}

    def table_rows():
        blocks = project.samples().values()
        return [np.column_stack([each["dense.npy"], each["sparse.npy"], each["labels.npy"]]) for each in blocks]

    project.dataset(source, vocabulary={"modulus": 50})
    project.build()
    expected = sorted(np.concatenate(table_rows()).tolist())
    shards = {"mix": mix, "rows_per_sample": 16, "max_bytes": 30_000}
    dataset = {"source": source, "vocabulary": {"modulus": 50}, "shards": shards}
    project.recipe({"web": dataset})
    project.build()
    blocks = table_rows()
    assert sorted(np.concatenate(blocks).tolist()) == expected
    assert len(energon(project.out / "web.yaml")) == len(blocks)
    if mix == "dataset":
        assert [len(block) for block in blocks] == [16] * 21 + [14]
        assert all(len(set(block[:, 0])) > 2 for block in blocks)
        assert_full_whatever_the_partitions(project, dataset)


def test_blocks_of_arrays_keep_each_row_with_its_key_and_fields(project, mix):
    expected = {}
    for file in range(4):
        ids = [f"{file}-{n}" + "é" * (n % 3) for n in range(90)]
        values = [[file] * (n % 40) for n in range(90)]
        notes = ["a" * n for n in range(90)]
        expected |= dict(zip(ids, zip(values, notes, strict=True), strict=True))
        write_arrays(project, f"{file}.parquet", id=ids, values=values, note=notes)
    dataset = {"source": SOURCE, "shards": {"mix": mix, "rows_per_sample": 5, "max_bytes": 25_000}}
    project.recipe({"web": dataset})
    project.build()
    found = {}
    for block in project.samples().values():
        values = np.split(block["values.npy"].ravel(), np.cumsum(block["values_lengths.npy"])[:-1])
        for key, row_values, fields in zip(block["keys.json"], values, block["json"], strict=True):
            found[key] = (row_values.tolist(), fields["note"])
    assert found == expected
    if mix == "dataset":
        assert_full_whatever_the_partitions(project, dataset)


def test_packs_of_conversations_stay_whole(project, mix):
    for number in range(3):
        project.write(f"data/{number}.jsonl", chat_packs.chats(60, number))
    chat_packs.write_recipe(project, group_by="topic")
    project.build()
    unmixed = {split: chat_packs.unpacked(project.samples(split=split)) for split in SPLITS}
    unmixed_counts = counts(project)
    chat_packs.write_recipe(project, group_by="topic", mix=mix)
    assert "web/shards_pack" not in project.computed()
    assert {split: chat_packs.unpacked(project.samples(split=split)) for split in SPLITS} == unmixed
    assert counts(project) == unmixed_counts
    assert len(project.shards()) == 2
    explained = project.cli("explain", unmixed["train"][0][0])
    assert any(shard.name in explained.out for shard in project.shards()), explained

    chat_packs.write_recipe(project, mix=mix, max_bytes=20_000)
    project.build()
    if mix == "dataset":
        assert_full(project.shards(), 20_000)


def test_media_stay_with_their_samples(project, mix):
    for file in range(4):
        members = {}
        for n in range(12):
            key = f"{file}-{n}" + "x" * 60 * (n % 3)
            members |= {f"{key}.png": image(1 + n), f"{key}.depth.bin": bytes(300 * n), f"{key}.txt": key.encode()}
        project.write(f"data/{file}.tar", tar(members))
    source = SOURCE | {"id": "__key__"}
    project.dataset(source)
    project.build()
    unmixed = parts(project)
    project.dataset(source, shards={"mix": mix, "max_bytes": 40_000})
    project.build()
    assert parts(project) == unmixed
    samples = energon(project.out / "web.yaml")
    assert len(samples) == 48
    assert all(sample.image.shape[2] == 1 + int(sample.caption.rstrip("x")[2:]) for sample in samples)
    if mix == "dataset":
        assert_full(project.shards(), 40_000)


def test_a_pool_mixes_documents_with_conversations_and_keeps_their_splits(project, mix):
    write_files(project, 2, 20)
    project.write("chats.jsonl", chat_packs.chats(20))
    datasets = {
        "documents": {"source": SOURCE, "splits": SPLITS, "shards": False},
        "chats": {"source": "chats.jsonl", "shards": False},
        "web": {"from": ["documents", "chats"], "shards": {"mix": mix}},
        "apart": {"from": ["documents", "chats"]},
    }
    project.recipe(datasets)
    project.build()
    for split in SPLITS:
        assert len(project.shards(split=split)) == 1
        assert project.samples(split=split) == project.samples("apart", split)


def test_files_with_different_arrays_are_refused_by_name(project, mix):
    write_arrays(project, "a.parquet", id=["a"], tokens=[[1]])
    write_arrays(project, "b.parquet", id=["b"], values=[[1]])
    for partitions in (1, 64):
        project.recipe({"web": {"source": SOURCE, "shards": {"mix": mix}}}, partitions=partitions)
        with pytest.raises(UserError, match=r"(?=.*a\.parquet)(?=.*b\.parquet).*same kind of rows"):
            project.build()


def test_exports_are_the_same_as_without_mixing(project, mix):
    write_files(project, 4, 10)
    exported = []
    for shards in ({}, {"mix": mix}):
        settings = {"vocabulary": {"bpe_size": 270}, "export": ["parquet", "jsonl", "megatron"], "splits": SPLITS}
        project.dataset(SOURCE, shards=shards, **settings)
        project.build()
        version = project.version()
        files = [path for folder in settings["export"] for path in (version / folder).rglob("*.*")]
        exported.append({path.relative_to(version): path.read_bytes() for path in files})
    assert exported[0] == exported[1] != {}


def test_blends_select_join_and_export_the_rows_that_energon_loads(project, mix):
    write_files(project, 5, 20)
    excluded = [row["id"] for row in rows("f3", 20)[:5]]
    members = {
        "whole": {"dataset": "web"},
        "some": {"dataset": "web", "subset": {"range": [10, 40]}},
        "most": {"dataset": "web", "exclude": excluded},
        "german": {"dataset": "web", "group": "de"},
    }
    blends = {name: {"train": {"blend_epochized": [member]}, "export": "jsonl"} for name, member in members.items()}
    blends["joined"] = {"train": {"join": [{"dataset": "web"}, {"dataset": "apart"}], "joiner": PAIR}}
    shards = {"mix": mix, "group_by": "lang", "max_samples": 16}
    project.recipe({"web": {"source": SOURCE, "shards": shards}, "apart": {"from": "web"}}, blends=blends)
    project.build()
    german = sum(row.get("lang") == "de" for file in range(5) for row in rows(f"f{file}", 20))
    for name, count in {"whole": 100, "some": 30, "most": 95, "german": german}.items():
        lines = [line for path in project.version(name).rglob("*.jsonl") for line in path.read_text().splitlines()]
        loaded = sorted(sample.text for sample in energon(project.out / f"{name}.yaml"))
        assert sorted(json.loads(line)["text"] for line in lines) == loaded
        assert len(loaded) == count
    assert len(energon(project.out / "joined.yaml")) == 100
