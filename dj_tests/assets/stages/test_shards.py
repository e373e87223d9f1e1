import io
import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dj_resources.errors import UserError
from dj_tests.loaders import energon, plain
from dj_tests.project import BIN, docs

RAGGED = [list(range(n, n + n % 4)) for n in range(10)]


@pytest.fixture
def web(project):
    rows = [doc | {"id": f"{n}-" + "long" * (n % 40)} for n, doc in enumerate(docs("a", 100))]
    project.write("data/a.jsonl", rows)
    return project


def write_tokens(project, rows, kind="int32", **columns):
    table = pa.table({"tokens": pa.array(rows, pa.list_(pa.type_for_alias(kind))), **columns})
    pq.write_table(table, project.write("data/a.parquet", b""))


def test_our_index_is_what_energon_prepare_writes(web):
    web.dataset({"path": "data", "id": "id"}, shards={"max_samples": 30})
    web.build()
    theirs = web.folder / "theirs"
    for number, shard in enumerate(web.shards()):
        web.write(f"theirs/{number}.tar", shard.read_bytes())
    options = ["--non-interactive", "--split-ratio", "1,0,0", "--sample-type", "CrudeWebdataset", "--num-workers", "1"]
    said = web.shell("energon", "prepare", theirs, *options)
    assert said.code == 0, said.err
    for number, shard in enumerate(web.shards()):
        assert shard.with_suffix(".tar.idx").read_bytes() == (theirs / f"{number}.tar.idx").read_bytes()

    def contents(folder):
        with closing(sqlite3.connect(folder / ".nv-meta/index.sqlite")) as database:
            names = database.execute("SELECT type, name FROM sqlite_master WHERE tbl_name LIKE 'sample%'").fetchall()
            layout = {name: database.execute(f"PRAGMA {kind}_info({name})").fetchall() for kind, name in names}
            return layout, [sorted(database.execute(f"SELECT * FROM {table}")) for table in ("samples", "sample_parts")]

    assert contents(web.version()) == contents(theirs)


@pytest.mark.parametrize("kind", ["text", "arrays"])
def test_tar_and_energons_tools_accept_the_output(web, kind):
    if kind == "arrays":
        web.delete("data/a.jsonl")
        write_tokens(web, RAGGED * 10)
    web.dataset({"path": "data", "id": "id"} if kind == "text" else "data")
    web.build()
    [shard] = web.shards()
    listed = subprocess.run(["tar", "-tf", shard], capture_output=True, text=True, check=True)
    assert (listed.stdout.split(), listed.stderr) == ([f"{k}.{p}" for k, s in web.samples().items() for p in s], "")
    assert "100" in web.shell("energon", "info", web.version()).out
    for tool in ("lint", "preview"):
        done = subprocess.run([BIN / "energon", tool, web.version()], input="n\n", capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        assert done.returncode == 0 if tool == "lint" else "Sample 0" in done.stdout


def test_crude_samples_give_a_cooker_every_part_without_new_shards(web):
    web.dataset()
    web.build()
    web.dataset(shards={"crude": True})
    assert web.computed() == {"web/publish": 1}
    loaded = energon(web.out / "web.yaml", crude=True)
    assert {s["__key__"]: {"txt": s["txt"], "json": s["json"]} for s in loaded} == web.samples()


def test_shards_are_cut_by_samples_or_bytes(web):
    web.dataset(shards={"max_samples": 30, "index": False})
    web.build()
    assert [len(plain([shard])) for shard in web.shards()] == [30, 30, 30, 10]
    assert not (web.version() / ".nv-meta/index.sqlite").exists()
    assert len(energon(web.out / "web.yaml")) == 100
    web.dataset(shards={"max_bytes": 41 * 2048})  # A sample is four blocks, and the end of an archive two.
    web.build()
    assert [len(plain([shard])) for shard in web.shards()] == [40, 40, 20]
    web.dataset(shards={"max_bytes": 1})
    web.build()
    assert len(web.shards()) == 100


def test_a_seed_shuffles_within_the_piece(web):
    orders = []
    for shards in ({}, {"shuffle_seed": 0}, {"shuffle_seed": 1}):
        web.dataset(shards=shards)
        web.build()
        orders.append(tuple(web.samples()))
    assert len(set(orders)) == 3
    assert len(set(map(frozenset, orders))) == 1


def test_shares_follow_the_content_and_a_growing_split_keeps_its_rows(project):
    project.write("data/a.jsonl", docs("a", 4000))
    project.write("data/b.jsonl", docs("a", 4000)[::-1])
    project.write("data/test/c.jsonl", docs("c", 7))
    chosen = []
    for share in (0.1, 0.2):
        project.dataset(splits={"val": share, "test": {"files": "test"}, "train": "rest"})
        project.build()
        val, train, test = (
            {s["txt"] for s in project.samples(split=name).values()} for name in ("val", "train", "test")
        )
        assert (len(val) / 4000, val & train, len(val | train), len(test)) == (
            pytest.approx(share, abs=0.02),
            set(),
            4000,
            7,
        )
        chosen.append(val)
    assert chosen[0] < chosen[1]


def test_a_file_in_two_splits_is_refused(web):
    web.dataset(splits={"val": {"files": "a.*"}, "test": {"files": "*.jsonl"}, "train": "rest"})
    with pytest.raises(UserError, match=r'data/a\.jsonl is in the splits "test" and "val"'):
        web.build()


def test_arrays_go_one_to_a_sample_with_their_other_columns(project):
    write_tokens(project, [*RAGGED, None, [1, None]], "uint16", n=list(range(12)))
    project.dataset()
    project.build()
    samples = plain(project.shards())
    assert [(s["tokens.npy"].tolist(), s["json"]) for s in samples] == [(row, {"n": n}) for n, row in enumerate(RAGGED)]
    assert samples[1]["tokens.npy"].dtype == np.uint16
    assert [row["_reason"] for row in project.show("--rejected")] == ['no field "tokens"', '"tokens" has a null in it']


def test_arrays_go_in_blocks(project):
    write_tokens(project, RAGGED[:4] + [[n, n] for n in range(5)], n=list(range(9)))
    project.dataset({"path": "data", "arrays": "tokens"}, shards={"rows_per_sample": 4})
    project.build()
    assert [
        (s["tokens.npy"].tolist(), s["tokens_lengths.npy"].tolist(), s["json"][0]) for s in plain(project.shards())
    ] == [
        ([1, 2, 3, 3, 4, 5], [0, 1, 2, 3], {"n": 0}),
        ([[0, 0], [1, 1], [2, 2], [3, 3]], [2, 2, 2, 2], {"n": 4}),
        ([[4, 4]], [2], {"n": 8}),
    ]


def test_a_save_to_disk_folder_is_read(project):
    from datasets import Dataset

    Dataset.from_dict({"tokens": RAGGED, "mask": RAGGED[::-1]}).save_to_disk(project.folder / "data", num_shards=2)
    shutil.copy(next(project.folder.glob("data/*.arrow")), project.folder / "data/cache-1c80317fa3b1799d.arrow")
    project.dataset()
    project.build()
    assert [(row["tokens"], row["mask"]) for row in project.show()] == list(zip(RAGGED, RAGGED[::-1], strict=True))
    assert sorted(s["tokens.npy"].tolist() for s in project.samples().values()) == sorted(RAGGED)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"shards": {"pack": 8}}, 'needs an array called "tokens"'),
        ({"shards": {"rows_per_sample": 8}}, "one document to a sample"),
        ({"export": "megatron"}, "megatron needs integers"),
    ],
)
def test_settings_for_arrays_are_refused_on_text(web, stages, message):
    web.dataset(**stages)
    with pytest.raises(UserError, match=message):
        web.build()


def test_text_and_arrays_do_not_mix(web):
    write_tokens(web, RAGGED)
    web.dataset({"path": "data", "pack_under": 0})
    with pytest.raises(UserError, match="The files of one dataset need the same kind of rows"):
        web.build()
    web.dataset({"path": "data", "pack_under": 0}, dedup="exact")
    with pytest.raises(UserError, match=r'data/a\.parquet has arrays and no field "text"'):
        web.build()


def test_the_output_can_be_moved(web):
    web.dataset()
    web.build()
    moved = shutil.move(web.out, web.folder / "elsewhere")
    shutil.rmtree(moved / ".work")
    assert len(energon(moved / "web.yaml")) == 100
    assert str(web.folder) not in json.dumps(
        [path.read_text(errors="ignore") for path in moved.rglob("*.*") if path.is_file()]
    )


def test_the_order_of_the_arrays_is_part_of_the_result(project):
    write_tokens(project, RAGGED, query=RAGGED, mask=RAGGED)
    for names in (["tokens", "query", "mask"], ["tokens", "mask", "query"]):
        project.dataset({"path": "data", "arrays": names}, export="jsonl")
        project.build()
        assert energon(project.out / "web.yaml")[0].__subflavors__["arrays"] == names
    project.dataset(shards={"pack": 4})
    with pytest.raises(UserError, match="this packs tokens alone"):
        project.build()


@pytest.mark.parametrize("pack_under", [0, "1MB"])
def test_arrays_of_two_types_are_refused_however_the_files_are_packed(project, pack_under):
    write_tokens(project, RAGGED, "int64")
    (project.folder / "data/a.parquet").rename(project.folder / "data/b.parquet")
    write_tokens(project, RAGGED)
    project.recipe({"web": {"source": {"path": "data", "pack_under": pack_under}}}, partitions=1)
    with pytest.raises(UserError, match=r"a\.parquet has tokens \(int32\[\]\); data/b\.parquet has tokens \(int64"):
        project.build()


def test_a_split_names_a_file_of_an_absolute_source_by_its_whole_path(project):
    for name in "ab":
        project.write(f"test/{name}.jsonl", docs(name, 1))
    folder = project.folder / "test"
    project.dataset(str(folder), splits={"val": {"files": [f"{folder}/b.jsonl", "test"]}, "train": "rest"})
    project.build()
    assert [row["_split"] for row in project.show()] == ["train", "val"]


@pytest.mark.parametrize("source", [{"path": "data"}, {"path": "data", "text": "tokens"}])
def test_tokens_that_only_the_file_shows_can_be_packed(project, source):
    pq.write_table(pa.table({"tokens": [[1, 2, 3], [4]]}), project.write("data/a.parquet", b""))
    project.dataset(source, shards={"pack": 2})
    project.build()
    assert [sample["tokens.npy"].tolist() for sample in project.samples().values()] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("count", [3, 30], ids=["one by one", "as columns"])
def test_a_shard_has_the_bytes_that_tarfile_writes(project, count):
    """The first name of a JSON part just fills its field in the header, and the first text its block."""
    texts = {str(n).zfill(95 - n): "x" * (512 + n) for n in range(count)}
    project.write("data/a.jsonl", [{"id": key, "text": text} for key, text in texts.items()])
    project.dataset({"path": "data", "id": "id"})
    project.build()

    expected = io.BytesIO()
    with tarfile.open(fileobj=expected, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for key, text in texts.items():
            for extension, content in (("txt", text), ("json", f'{{"id": "{key}"}}')):
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content.encode()))
    [shard] = project.shards()
    assert shard.read_bytes().rstrip(b"\0") == expected.getvalue().rstrip(b"\0")
