"""Symbolic links must not make a run read a file twice, or read what an earlier run wrote."""

import shutil

import pytest

from dj_tests.project import docs


def link(project, name, target):
    (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (project.folder / name).symlink_to(target)


def files_read(project):
    project.build()
    return [row["_file"] for row in project.show()]


@pytest.mark.parametrize(
    ("name", "target", "skipped"),
    [
        ("data/latest", "2024", "data/latest/a.jsonl"),
        ("data/1st", "2024", "data/1st/a.jsonl"),  # The link's name sorts first.
        ("data/1.jsonl", "2024/a.jsonl", "data/1.jsonl"),
    ],
)
def test_a_link_to_files_of_the_source_adds_no_rows_and_changes_no_keys(project, name, target, skipped):
    project.write("data/2024/a.jsonl", docs("a", 2))
    project.dataset()
    assert project.warnings() == []
    published = project.published()
    link(project, name, target)
    assert project.computed() == {}
    assert project.published() == published
    assert f"web: {skipped} is skipped, because a link makes it the same file as data/2024/a.jsonl." in (
        project.cli("run").err
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("data/latest", "data/latest/a.jsonl"),
        ({"path": "data", "exclude": "2024"}, "data/latest/a.jsonl"),
        (["data/latest", "data/2024/a.jsonl"], "data/2024/a.jsonl"),
        (["other/b.jsonl", "data/2024"], "data/2024/a.jsonl"),
    ],
)
def test_a_link_is_read_if_it_is_the_only_way_to_a_file(project, source, expected):
    project.write("data/2024/a.jsonl", docs("a", 1))
    link(project, "data/latest", "2024")
    link(project, "other/b.jsonl", "../data/latest/a.jsonl")
    project.dataset(source)
    assert files_read(project) == [expected]


def test_a_link_to_an_archive_of_the_source_adds_no_rows(project):
    project.write("packed/a.jsonl", docs("a", 1))
    shutil.make_archive(project.folder / "data/2024", "zip", project.folder / "packed")
    link(project, "data/1.zip", "2024.zip")
    project.dataset()
    assert files_read(project) == ["data/2024.zip/a.jsonl"]


def test_links_to_a_store_of_contents_are_separate_files(project):
    project.write("blobs/0123", docs("a", 1))
    link(project, "data/a.jsonl", "../blobs/0123")
    link(project, "data/b.jsonl", "../blobs/0123")
    link(project, "data/latest.jsonl", "b.jsonl")
    project.dataset()
    assert files_read(project) == ["data/a.jsonl", "data/b.jsonl"]


def test_links_that_splits_name_fill_those_splits_and_leave_train(project):
    project.write("data/day_1.jsonl", [{"text": "first"}])
    project.write("data/day_2.jsonl", [{"text": "second"}])
    link(project, "data/val.jsonl", "day_2.jsonl")
    link(project, "data/test.jsonl", "day_2.jsonl")
    project.dataset(splits={"val": {"files": "val.jsonl"}, "test": {"files": "test.jsonl"}, "train": "rest"})
    project.build()
    texts = [[sample["txt"] for sample in project.samples(split=split).values()] for split in ("train", "val", "test")]
    assert texts == [["first"], ["second"], ["second"]]


@pytest.mark.parametrize(
    ("links", "output"),
    [
        ({"data": "disk"}, "disk/out"),
        ({"data": "disk", "results": "disk"}, "results/out"),
        ({"data/raw": "../disk"}, "disk/out"),
        ({"data/raw": "../disk", "data/results": "../out"}, "out"),
        ({"data": "disk"}, "disk"),
    ],
)
def test_the_output_is_no_source_whatever_leads_to_it(project, links, output):
    project.write("disk/a.jsonl", docs("a", 2))
    project.out.mkdir()
    for name, target in links.items():
        link(project, name, target)
    project.recipe({"web": {"source": "data", "export": "jsonl"}}, output=output)
    project.build()
    assert project.computed() == {}
    assert project.texts() == [row["text"] for row in docs("a", 2)]


@pytest.mark.parametrize("export", [{}, {"shard_size": "1MB"}])
def test_the_recipes_own_exported_file_is_no_source(project, export):
    project.write("data/a.jsonl", docs("a", 2))
    (project.folder / "exports").mkdir()
    link(project, "data/more", "../exports")
    project.dataset(export={"file": "exports/all.jsonl", **export})
    project.build()
    assert project.computed() == {}
    [warning] = project.warnings()
    assert "is skipped, because the recipe's own export.file wrote it" in warning


def test_a_file_of_the_users_behind_a_link_is_not_overwritten_by_the_export(project):
    project.write("data/a.jsonl", docs("a", 2))
    content = project.write("exports/all.jsonl", docs("mine", 2)).read_bytes()
    link(project, "data/more", "../exports")
    project.dataset(export={"file": "exports/all.jsonl"})
    assert "so it is not overwritten" in project.cli("run").err
    assert (project.folder / "exports/all.jsonl").read_bytes() == content


def test_an_earlier_names_output_is_no_source_in_a_folder_that_they_share(project):
    project.write("data/a.jsonl", docs("a", 2))
    for name in ("old", "new"):
        project.recipe({name: {"source": "data", "export": "jsonl"}}, output="data")
        project.build()
    assert project.texts(name="new") == [row["text"] for row in docs("a", 2)]
