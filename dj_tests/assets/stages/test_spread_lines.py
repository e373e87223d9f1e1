"""Line dedup under `spread_merges`."""

import json
import random

import pytest

from dj_assets.pipeline import build_pipelines

SPREAD_STEPS = ["web/dedup_split", "web/dedup_match", "web/dedup_collect"]


def pages(seed, count):
    """Pages in which one line makes up a third of all, and many others have a few copies."""
    draw = random.Random(seed)

    def line():
        return draw.choice(["Home", f"Line {draw.randrange(300)}", f"Rare {draw.randrange(10**6)}\n"])

    return [{"text": "\n".join(line() for _ in range(12)), "site": number % 2} for number in range(count)]


def write_files(project):
    for number in range(9):
        project.write(f"data/{number % 2}/{number}.jsonl", pages(number, 60 if number % 3 else 3))
    project.write("other.jsonl", pages(99, 20))


def write_recipe(project, spread, partitions=5, **stages):
    web = {"source": {"path": "data", "pack_under": 2000, "piece_size": 8000}, **(stages or {"dedup": "lines"})}
    project.recipe({"web": web, "other": {"source": "other.jsonl"}}, spread_merges=spread, partitions=partitions)


def what_the_merge_found(project):
    """The counts for the report, and each piece's removals with their first copies."""
    plan = project.plan()
    [step] = [step for step in build_pipelines(plan.recipe_file)["web"].steps if step.stage == "dedup"]
    tables = {}
    for piece in plan.pieces(step):
        tables |= step.merge.result_for(plan.context(step), piece).tables
    merged = plan.require_result(step.merge)
    return merged.rows, merged.facts, {name: table.digest for name, table in tables.items()}


@pytest.mark.parametrize(
    "settings", [{}, {"against": "other"}, {"per": "site", "unit": "paragraph"}, {"min_chars": 5}], ids=str
)
def test_spreading_changes_nothing_that_follows_the_merge(project, settings):
    write_files(project)
    write_recipe(project, spread=False, dedup={"lines": settings})
    project.build()
    published, found = project.published(), what_the_merge_found(project)
    assert found[1]["repeated_lines"] > 5

    write_recipe(project, spread=True, dedup={"lines": settings})
    assert list(project.computed()) == [*SPREAD_STEPS, "web/dedup_merge"]
    assert what_the_merge_found(project) == found
    assert project.published() == published


def test_a_very_frequent_line_does_not_overload_its_range(project):
    for number in range(4):
        project.write(f"data/{number}.jsonl", pages(number, 300))
    project.recipe({"web": {"source": "data", "dedup": "lines"}}, spread_merges=True, partitions=16)
    outcomes = project.build()
    lines = sum(result.table("lines").rows for result in outcomes["web/dedup_summary"].results.values())
    splits = outcomes["web/dedup_split"].results.values()
    by_range = [sum(split.table(f"rows {number}").rows for split in splits) for number in range(16)]
    assert 0 < max(by_range) < lines / 8
    assert "\n".join(project.texts()).split("\n").count("Home") == 1


def test_a_new_file_is_split_in_its_own_partition_only(project):
    write_files(project)
    write_recipe(project, spread=True)
    project.build()
    project.write("data/0/00.jsonl", pages(50, 30))
    assert project.computed()["web/dedup_split"] == 1
    write_recipe(project, spread=False)
    assert project.published() == project.published_from_nothing()


def test_the_order_of_a_pool_decides_which_copy_stays(project):
    project.write("a.jsonl", [{"text": "Shared\nFrom a"}])
    project.write("b.jsonl", [{"text": "Shared\nFrom b"}])
    for members in (["a", "b"], ["b", "a"]):
        datasets = {"a": {"source": "a.jsonl"}, "b": {"source": "b.jsonl"}, "web": {"from": members, "dedup": "lines"}}
        project.recipe(datasets, spread_merges=True, partitions=4)
        project.build()
        spread_texts = project.texts()
        project.recipe(datasets, partitions=4)
        project.build()
        assert spread_texts == project.texts()


def test_the_commands_work_on_a_named_step_with_named_partitions(project):
    write_files(project)
    stages = {"steps": [{"dedup": {"lines": {"against": "other"}}, "name": "menus"}], "partition_by": "folder"}
    write_recipe(project, spread=False, partitions=3, **stages)
    project.build()
    key = project.show()[-1]["_key"]
    explained = json.loads(project.cli("explain", key, "--json").out)

    write_recipe(project, spread=True, partitions=3, **stages)
    assert "menus_split" in project.cli("status").out
    assert {"menus_split", "menus_match", "menus_collect"} <= set(project.run()["datasets"]["web"]["stages"])
    assert project.cli("gc", "--delete").code == 0
    assert project.computed() == {}
    assert json.loads(project.cli("explain", key, "--json").out) == explained
    assert project.cli("report", "--output", project.folder / "report.html").code == 0
    assert "Home" in (project.folder / "report.html").read_text()


@pytest.mark.parametrize("name", ["dedup_match", "vocabulary_sum"])
def test_the_names_of_spread_steps_are_taken_only_under_the_setting(project, name):
    write_files(project)
    steps = [{"dedup": "lines"}, {"filter": ["normalize_whitespace"], "name": name}]
    write_recipe(project, spread=False, steps=steps)
    assert project.cli("check").code == 0
    write_recipe(project, spread=True, steps=steps)
    assert f'another asset of this dataset is called "{name}"' in project.cli("check").err
