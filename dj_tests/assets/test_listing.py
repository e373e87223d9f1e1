import pytest

from dj_tests.project import docs


def files(project):
    project.build()
    return [row["_file"] for row in project.show()]


@pytest.fixture
def tree(project):
    for name in ("day_10", "day_2", "a [1] é.jsonl", "sub/deep/c.jsonl", "sub/b.jsonl"):
        project.write(f"data/{name}", docs(name, 1))
    for name in (".DS_Store", "_SUCCESS", ".git/config"):
        project.write(f"data/{name}", b"\0junk")
    project.write("data/empty.jsonl", b"")
    return project


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data", ["a [1] é.jsonl", "day_2", "day_10", "sub/b.jsonl", "sub/deep/c.jsonl"]),
        ("data/day_*", ["day_2", "day_10"]),
        ("./data/**/*.jsonl", ["a [1] é.jsonl", "sub/b.jsonl", "sub/deep/c.jsonl"]),
        ("data/*/*.jsonl", ["sub/b.jsonl"]),
        ("data/s*", ["sub/b.jsonl", "sub/deep/c.jsonl"]),
        ("data/a [1] é.jsonl", ["a [1] é.jsonl"]),
        (["data/day_10", "data/day_*"], ["day_2", "day_10"]),
    ],
)
def test_a_path_names_files_in_natural_order(tree, path, expected):
    tree.dataset(path)
    assert files(tree) == [f"data/{name}" for name in expected]


def test_a_glob_that_matches_nothing_stops_the_run_before_any_work(tree):
    tree.write("recipe.yaml", "datasets:\n  a: {source: data}\n  b:\n    source:\n      path: data/sub/*.json\n")
    said = tree.cli("run")
    assert said.code == 2
    assert 'recipe.yaml:5: datasets.b.source.path: no file matches "data/sub/*.json".' in said.err
    assert '"b.jsonl"' in said.err
    assert not tree.out.exists()


def test_the_output_folder_is_never_a_source(project):
    project.write("a.jsonl", docs("a", 2))
    project.dataset("**/*.jsonl", export="jsonl")
    project.build()
    assert project.computed() == {}


def test_a_moved_absolute_source_is_not_stale(project):
    project.write("here/a.jsonl", docs("a", 2))
    project.dataset(str(project.folder / "here"))
    project.build()
    (project.folder / "here").rename(project.folder / "there")
    project.dataset(str(project.folder / "there"))
    assert project.computed() == {}


def test_a_new_small_file_changes_one_pack_among_many(project):
    for number in range(400):
        project.write(f"data/{number}.jsonl", docs(number, 1))
    project.recipe({"web": {"source": "data"}}, partitions=2)
    assert 4 <= project.computed()["web/ingest"] <= 20
    project.write("data/17b.jsonl", docs("new", 1))
    assert project.computed()["web/ingest"] == 1
    assert files(project)[16:20] == ["data/16.jsonl", "data/17.jsonl", "data/17b.jsonl", "data/18.jsonl"]


def test_a_large_file_goes_round_the_partitions_and_appending_reuses_its_start(project):
    project.write("data/big.jsonl", docs("big", 300))
    project.dataset({"path": "data", "piece_size": "2kB"})
    assert {piece.partition for piece in project.build()["web/ingest"].results} == set(range(8))
    project.write("data/big.jsonl", docs("big", 301))
    assert project.computed()["web/ingest"] == 1
    assert [(row["_line"], row["text"]) for row in project.show()] == [
        (number, doc["text"]) for number, doc in enumerate(docs("big", 301), 1)
    ]


def test_a_broken_link_matters_only_if_it_is_named(tree):
    (tree.folder / "data/README.md").symlink_to("gone")
    tree.dataset("data/**/*.jsonl")
    assert len(files(tree)) == 3
    tree.dataset("data")
    assert "README.md is a link to nothing" in tree.cli("run").err


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("folder", ["data/d=1", "data/d=2"]),
        ("file", ["data/d=1/a.jsonl", "data/d=1/b.jsonl", "data/d=2/a.jsonl"]),
        (r"d=(\d+)", ["1", "2"]),
    ],
)
def test_named_partitions_hold_the_same_samples(project, by, groups):
    for name in ("d=1/a", "d=1/b", "d=2/a"):
        project.write(f"data/{name}.jsonl", docs(name, 3))
    project.dataset()
    project.build()
    static = project.samples()
    project.dataset(partition_by=by)
    project.build()
    assert (project.plan().sources.groups("web"), project.samples()) == (groups, static)


def test_excluded_files_and_folders_without_their_marker_are_not_read(project):
    for name in ("done/a", "done/deep/b", "done/old/c", "done/d.tmp", "busy/e"):
        project.write(f"data/{name}.jsonl", [{"text": name}])
    project.dataset({"path": "data", "exclude": ["old", "**/*.tmp.*"], "ready": "DONE"})
    assert 'no folder has "DONE" yet' in project.cli("status").err
    project.write("data/done/DONE", "")
    project.build()
    assert project.texts() == ["done/a", "done/deep/b"]
