"""What it costs to find out that results are fresh, and that the shortcuts never change what is published."""

import json
import shutil

import pytest

from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import IncompleteStep, run_step
from dj_assets.pipeline import build_pipelines
from dj_resources.storage.disk import DiskFolder
from dj_tests.buckets import requests_to_minio
from dj_tests.project import docs
from dj_tests.settling import let_files_settle

SOURCE = {"path": "data", "pack_under": 0}


def rows_of(number):
    return [*docs(number, 2), *docs("shared", 1)]


def run_job(project, stages, partition):
    """What one Job on a cluster does, without Dagster."""
    plan = project.plan()
    steps = [step for step in build_pipelines(plan.recipe_file)["web"].steps if step.stage in stages]
    return {step.stage: run_step(plan, step, [partition], Progress()) for step in steps}


@pytest.fixture
def built(project):
    for number in range(16):
        project.write(f"data/{number}.jsonl", rows_of(number))
    project.recipe({"web": {"source": SOURCE, "dedup": "exact"}}, partitions=3)
    let_files_settle()
    project.build()
    return project


@pytest.fixture
def reads(monkeypatch):
    """The paths of the manifests and records that are read from now on."""
    paths = []
    read = DiskFolder.read

    def noting_read(folder, path):
        if path.startswith((".work/manifests/", ".work/records/")):
            paths.append(path)
        return read(folder, path)

    monkeypatch.setattr(DiskFolder, "read", noting_read)
    return paths


def records_of_pieces(paths):
    return [path for path in paths if "/records/" in path and path.split("/")[2] not in ("dedup_merge", "publish")]


def test_requests_to_a_bucket_do_not_grow_with_the_pieces(project, bucket):
    web = {"source": SOURCE | {"path": "s3://bucket/data"}, "dedup": "near", "shards": {"index": False}}
    project.recipe({"web": web}, output="s3://bucket/out", partitions=2)

    def requests_of(action):
        before = requests_to_minio()
        action()
        return (requests_to_minio() - before).total()

    def job():
        outcomes = run_job(project, ["dedup", "shards", "export"], 1)
        assert all(outcome.results and not outcome.computed for outcome in outcomes.values())

    def run():
        assert project.computed() == {}

    counts = []
    for numbers in (range(20), range(20, 50)):
        for number in numbers:
            bucket.pipe(
                f"bucket/data/{number}.jsonl", "".join(json.dumps(row) + "\n" for row in rows_of(number)).encode()
            )
        project.build()
        counts.append((requests_of(run), requests_of(job)))
    (run_before, job_before), (run_after, job_after) = counts
    # One request for each of the 30 new pieces would show. The few to spare are for the heartbeats of locks.
    assert 0 < run_after <= run_before + 5
    assert 0 < job_after <= job_before + 5

    [shard, *_] = bucket.glob("bucket/out/datasets/web/shards/*.tar")
    bucket.rm(shard)
    assert project.computed() == {"web/shards": 1}
    assert bucket.exists(shard)


def test_a_run_reads_one_manifest_for_each_partition_and_no_record_of_a_piece(built, reads):
    assert built.computed() == {}
    assert records_of_pieces(reads) == []
    assert sorted(path for path in reads if "/ingest/" in path) == [
        f".work/manifests/web/ingest/{number}.json" for number in range(3)
    ]


def test_a_job_after_a_merge_reads_only_its_own_partition(built, reads):
    built.recipe({"web": {"source": SOURCE, "dedup": "exact", "shards": {"max_samples": 1}}}, partitions=3)
    assert run_job(built, ["dedup", "shards", "export"], 1)["shards"].computed
    assert {path.rpartition("/")[2] for path in reads if "/manifests/" in path} == {"1.json", "merge.json"}
    built.build()
    assert built.published() == built.published_from_nothing()


@pytest.mark.parametrize("change", ["new file", "edited file", "setting"])
def test_a_job_does_not_go_by_the_note_of_a_stale_merge(built, change):
    if change == "setting":
        built.recipe({"web": {"source": SOURCE, "dedup": "near"}}, partitions=3)
    else:
        built.write("data/new.jsonl" if change == "new file" else "data/0.jsonl", docs(5, 2))
    let_files_settle()
    for partition in range(3):
        run_job(built, ["ingest", "dedup_summary"], partition)
    for partition in range(3):
        with pytest.raises(IncompleteStep, match="stale inputs: web/dedup_merge"):
            run_job(built, ["dedup"], partition)


def test_a_job_sees_that_the_media_of_another_partition_changed(project):
    for number in range(8):
        project.write(f"data/{number}.jsonl", [{"text": f"Photo {number}.", "image": f"{number}.png"}])
        project.write(f"data/{number}.png", b"\x89PNG\r\n\x1a\n" + bytes([number]))
    project.recipe({"web": {"source": SOURCE | {"path": "data/*.jsonl"}, "dedup": "exact"}}, partitions=2)
    let_files_settle()
    project.build()
    project.write("data/0.png", b"\x89PNG\r\n\x1a\nother")
    for partition in range(2):
        with pytest.raises(IncompleteStep, match="stale inputs"):
            run_job(project, ["dedup"], partition)
    assert project.computed()["web/ingest"] == 1
    assert project.computed() == {}


@pytest.mark.parametrize("harm", ["lost", "cut short", "outdated"])
def test_a_bad_manifest_computes_nothing_and_is_replaced(built, reads, harm):
    manifests = built.out / ".work/manifests"
    earlier = shutil.copytree(manifests, built.folder / "earlier")
    built.write("data/0.jsonl", docs("other", 2))
    built.build()
    if harm == "lost":
        shutil.rmtree(manifests)
    elif harm == "outdated":
        shutil.copytree(earlier, manifests, dirs_exist_ok=True)
    else:
        for path in manifests.rglob("*.json"):
            path.write_bytes(path.read_bytes()[:100])
    assert built.computed() == {}
    reads.clear()
    assert built.computed() == {}
    assert records_of_pieces(reads) == []


def test_files_that_a_manifest_names_are_still_checked(built):
    expected = built.published()
    first, second, *_ = built.shards()
    first.unlink()
    second.write_bytes(second.read_bytes().replace(b"Document", b"Dokument"))
    assert built.computed() == {"web/shards": 2}
    assert built.published() == expected


def test_a_copied_store_is_hashed_only_once(built, monkeypatch):
    shutil.copytree(built.out.rename(built.folder / "elsewhere"), built.out)
    assert built.computed() == {}
    monkeypatch.setattr("dj_assets.store.records.hash_file", None)
    assert built.computed() == {}


def test_status_writes_no_manifest_and_gc_deletes_those_of_steps_that_have_gone(built):
    manifests = built.out / ".work/manifests/web"
    shutil.rmtree(manifests / "ingest")
    assert built.cli("status", "--check").code == 0
    assert not (manifests / "ingest").exists()

    built.recipe({"web": {"source": SOURCE}}, partitions=3)
    built.build()
    assert built.cli("gc", "--delete").code == 0
    assert sorted(path.name for path in manifests.iterdir()) == ["export", "ingest", "shards"]
    assert built.computed() == {}


def test_gc_keeps_the_files_of_results_that_only_a_manifest_has(built):
    shutil.rmtree(built.out / ".work/records/ingest")
    shutil.rmtree(built.out / ".work/records/dedup_summary")
    assert built.computed() == {}
    assert built.cli("gc", "--delete").code == 0
    assert built.computed() == {}
