"""Two recipes that publish under one name are warned, and one recipe that moves is not."""

import shutil

import pytest

from dj_tests.project import Project, docs


def checkout(project, folder, label, file_name="recipe.yaml", source="data", **stages):
    """A project in a subfolder, whose output is the one of `project`."""
    other = Project(project.folder / folder)
    other.write(f"{source}/a.jsonl", docs(label, 2))
    other.recipe({"web": {"source": source, **stages}}, output=str(project.out))
    other.path = other.path.rename(other.folder / file_name)
    return other


def test_each_of_two_recipes_says_when_it_replaces_the_others_version(project):
    first = checkout(project, "first", "a")
    second = checkout(project, "second", "b")
    assert first.warnings() == []
    first_version = project.version().relative_to(project.out)
    said = second.cli("run")
    assert said.code == 0
    assert f"web.yaml was last published by {first.path}, and this run replaces it." in said.err
    assert f"Its version, {first_version}, stays" in said.err
    assert second.warnings() == []
    [warning] = first.warnings()
    assert str(second.path) in warning


@pytest.mark.parametrize(
    ("changes", "is_warned"),
    [
        ({}, False),
        ({"dedup": "exact"}, False),
        ({"file_name": "renamed.yaml"}, False),
        ({"file_name": "other.yaml", "dedup": "exact"}, True),
        ({"source": "books"}, True),
    ],
)
def test_a_recipe_that_is_not_on_this_machine_is_judged_by_its_name_and_settings(project, changes, is_warned):
    first = checkout(project, "first", "a")
    first.build()
    shutil.rmtree(first.folder)
    assert len(checkout(project, "second", "b", **changes).warnings()) == is_warned


def test_a_copy_of_a_project_with_its_output_is_not_warned(project):
    original = Project(project.folder / "original")
    original.write("data/a.jsonl", docs("a", 2))
    original.dataset()
    original.build()
    copy = Project(shutil.copytree(original.folder, project.folder / "copy"))
    copy.write("data/a.jsonl", docs("b", 2))
    assert copy.warnings() == []


def test_a_run_with_nothing_to_do_notes_a_renamed_recipe_but_not_a_copy(project):
    project.write("data/a.jsonl", docs("a", 2))
    project.dataset()
    project.build()
    renamed = project.path.rename(project.folder / "renamed.yaml")
    project.path = renamed
    assert project.computed() == {}
    project.path = shutil.copy(renamed, project.folder / "recipe.yaml")
    assert project.computed() == {}
    project.dataset(export="jsonl")
    [warning] = project.warnings()
    assert f"was last published by {renamed}," in warning
