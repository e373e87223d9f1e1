"""Only stale work runs, and the result is that of a run from nothing."""

import json
import os
import shutil
import time

import pytest

from dj_assets.stages.filter.step import FilterStep
from dj_tests.project import Project, docs

STAGES = ("ingest", "filter", "dedup_summary", "dedup_merge", "dedup", "shards", "export", "publish")
ONE_PIECE = {f"web/{stage}": 1 for stage in STAGES}


def recipe(project, min_chars=10, **changes):
    source = {"path": "data", "pack_under": 0}
    project.dataset(source, **{"filter": [{"length": {"min_chars": min_chars}}], "dedup": "exact", **changes})


@pytest.fixture
def built(project):
    for name in "abcde":
        project.write(f"data/{name}.jsonl", [*docs(name, 20), {"text": "short"}])
    recipe(project)
    project.build()
    yield project
    assert project.published() == project.published_from_nothing()


def test_a_second_run_computes_nothing(built):
    assert built.computed() == {}


def test_touching_a_file_computes_nothing(built):
    os.utime(built.folder / "data/a.jsonl", (1, 1))
    assert built.computed() == {}


def test_moving_the_project_computes_nothing(built, tmp_path_factory):
    assert Project(shutil.copytree(built.folder, tmp_path_factory.mktemp("moved") / "p")).computed() == {}


def test_adding_a_file_computes_its_piece(built):
    built.write("data/f.jsonl", docs("f", 3))
    assert built.computed() == ONE_PIECE


def test_an_edit_that_keeps_the_size_and_the_mtime_is_noticed(built):
    path = built.folder / "data/a.jsonl"
    time.sleep(0.1)
    built.build()  # By now the file is old enough for its hash to be cached.
    before = path.stat()
    path.write_text(path.read_text().replace("Document 3", "Documint 3"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert built.computed() == ONE_PIECE


def test_deleting_a_file_only_merges_and_publishes(built):
    built.delete("data/c.jsonl")
    assert built.computed() == {"web/dedup_merge": 1, "web/publish": 1}
    assert len(built.samples()) == 80


def test_blank_lines_move_line_numbers_and_nothing_else(built):
    built.write("data/a.jsonl", "\n\n" + (built.folder / "data/a.jsonl").read_text())
    assert built.computed() == {"web/ingest": 1}
    assert built.show()[0]["_line"] == 3


def test_editing_a_row_that_is_dropped_anyway_stops_at_the_filter(built):
    built.write("data/a.jsonl", [*docs("a", 20), {"text": "tiny"}])
    assert built.computed() == {"web/ingest": 1, "web/filter": 1}


def test_a_duplicate_recomputes_only_the_piece_that_loses_a_row(built):
    built.write("data/0.jsonl", docs("d", 1))
    assert built.computed() == ONE_PIECE | {"web/dedup": 2, "web/shards": 2, "web/export": 2}


def test_a_filter_setting_reuses_ingest(built):
    recipe(built, min_chars=30)
    computed = built.computed()
    assert "web/ingest" not in computed
    assert computed["web/filter"] == computed["web/shards"] == 5


def test_new_shares_redo_only_the_shards(built):
    recipe(built, splits={"train": 0.5, "val": 0.5})
    assert built.computed() == {"web/shards": 5, "web/export": 5, "web/publish": 1}


def test_undoing_a_change_only_publishes(built):
    before = built.published()
    recipe(built, min_chars=30)
    built.build()
    recipe(built)
    assert built.computed() == {"web/publish": 1}
    assert built.published() == before


def test_a_new_code_version_recomputes_its_stage_and_no_further(built, monkeypatch):
    monkeypatch.setattr(FilterStep, "version", 2)
    assert built.computed() == {"web/filter": 5}


def test_compute_settings_make_nothing_stale(built):
    recipe(built, compute={"workers": 1, "memory": "2MB"})
    assert built.computed() == {}


def test_a_lost_shard_is_written_again(built):
    built.shards()[0].unlink()
    assert built.computed() == {"web/shards": 1}


def test_a_lost_metadataset_is_written_again(built):
    built.delete("out/web.yaml")
    assert built.computed() == {"web/publish": 1}


def test_deleting_the_work_folder_rewrites_no_published_file(built):
    def stamps():
        return {name: (built.out / name).stat().st_mtime_ns for name in built.published()}

    before = stamps()
    shutil.rmtree(built.out / ".work")
    assert built.computed()["web/ingest"] == 5
    assert stamps() == before


def test_an_earlier_version_stays_whole(built):
    before = built.published()
    built.delete("data/a.jsonl")
    built.build()
    assert [name for name, data in before.items() if (built.out / name).read_bytes() != data] == ["web.yaml"]


def test_a_store_from_a_newer_release_is_refused(project):
    project.write("data/a.jsonl", docs("a", 1))
    project.dataset()
    project.build()
    [record] = (project.out / ".work/records/ingest").iterdir()
    record.write_text(json.dumps({"format": 99}))
    assert "from a newer release. Upgrade dj-assets." in project.cli("run").err


@pytest.mark.parametrize("compute", [{"workers": 1}, {"workers": 64}, {"memory": "1MB"}])
def test_workers_and_memory_do_not_change_the_bytes(project, compute):
    project.write("data/a.jsonl", docs("a", 6000) + docs("b", 3000))
    project.write("data/b.jsonl", docs("b", 6000))
    stages = {
        "filter": ["normalize_whitespace", {"length": {"min_chars": 25}}],
        "dedup": "exact",
        "splits": {"train": 0.9, "val": 0.1},
        "shards": {"shuffle_seed": 1, "max_bytes": "3MB"},
        "export": ["parquet", "jsonl"],
    }
    project.dataset(compute=compute, **stages)
    project.build()
    project.dataset(**stages)
    assert project.published() == project.published_from_nothing()
