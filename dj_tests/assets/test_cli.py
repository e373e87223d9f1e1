import json
import os
import signal
import subprocess
import sys
import time

import pytest

from dj_assets.cli.main import main
from dj_assets.engine.content_hashes import ContentHashes
from dj_tests.project import BIN, docs
from dj_tests.servers import wait_until


@pytest.fixture
def web(project):
    project.write("data/a.jsonl", [*docs("a", 30), {"text": "no"}])
    project.write("data/b.jsonl", docs("b", 2))
    project.dataset({"path": "data", "pack_under": 0}, filter=[{"length": {"min_chars": 5}}])
    return project


def test_run_prints_one_json_object_and_its_progress_elsewhere(web):
    said = web.shell("dj-assets", "run", "recipe.yaml", "--json")
    summary = json.loads(said.out)["datasets"]["web"]
    assert web.folder / summary["path"] == web.version()
    assert not summary["path"].startswith("/")
    assert summary["stages"]["filter"] == {"computed": 2, "reused": 0, "rows": 32, "rejected": 1}
    assert "web/ingest: 2 computed" in said.err
    assert "Warning" not in said.err
    assert web.run()["datasets"]["web"]["stages"]["filter"] == {"computed": 0, "reused": 2, "rows": 32, "rejected": 1}


def test_run_ends_with_a_table(web):
    lines = [line.split() for line in web.cli("run").out.splitlines()]
    assert ["filter", "33", "32", "1", "2", "0"] in lines
    assert [str(web.out / "web.yaml"), str(web.version()), "train", "32"] in lines


def test_a_run_with_nothing_to_do_imports_nothing_heavy(web):
    web.build()
    code = "import sys; from dj_assets.cli.main import main; main(['run', 'recipe.yaml']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=web.folder, capture_output=True, text=True, check=True)
    assert "Nothing was stale" in done.stderr
    assert not {"dagster", "polars", "pyarrow", "numpy", "torch"} & set(done.stdout.split())


def test_a_failed_dataset_keeps_its_version_and_lets_the_others_finish(web):
    web.build()
    before = web.published()
    web.write("data/c.jsonl", [{"content": "x", "url": "y"}])
    web.recipe({"web": {"source": "data"}, "other": {"source": "data/b.jsonl"}})
    said = web.cli("run")
    assert said.code == 2
    assert said.err.endswith('data/c.jsonl: no field "text". It has "content", "url". Set source.text.\n')
    assert before.items() <= web.published().items()
    assert len(web.samples("other")) == 2


def test_check_needs_no_data(project):
    project.recipe({"web": {"source": "gs://nowhere/x", "dedup": "exact"}}, output="s3://nowhere/out")
    said = project.cli("check")
    assert said.code == 0
    assert "web: ingest → dedup_summary → dedup_merge → dedup → shards → export → publish" in said.out


def test_status_reads_no_file_before_the_first_run(web, monkeypatch):
    monkeypatch.setattr(ContentHashes, "_hash_file", None)
    assert web.cli("status").out.count("not computed yet") > 3


def test_status_says_what_is_stale_and_why_and_writes_nothing(web):
    def reasons():
        stages = json.loads(web.cli("status", "--json").out)["datasets"]["web"]["stages"]
        return {name: stage["reason"] for name, stage in stages.items() if stage["stale"]}

    assert (web.cli("status").code, web.cli("status", "--check").code) == (0, 1)
    assert reasons()["ingest"] == "not computed yet"
    assert not web.out.exists()
    web.build()
    assert web.cli("status", "--check")[:2] == (0, "Everything is up to date.\n")
    web.delete("data/b.jsonl")
    assert reasons() == {"publish": "deleted: data/b.jsonl"}
    web.write("data/b.jsonl", docs("b", 3))
    web.write("data/c.jsonl", docs("c", 3))
    assert reasons()["ingest"] == "new: data/c.jsonl; changed: data/b.jsonl"
    assert reasons()["filter"] == "waits for web/ingest"
    web.dataset({"path": "data", "pack_under": 0}, filter=["length"])
    assert reasons()["filter"] == "filter.length.min_chars changed from 5 to 0"


def exit_code_into_closed_pipe(project, *arguments, streams=("stdout",)):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        env = os.environ | {"PYTHONUNBUFFERED": "1"}
        command = [BIN / "dj-assets", *arguments]
        return subprocess.run(command, cwd=project.folder, env=env, **dict.fromkeys(streams, pipe)).returncode


def test_a_closed_pipe_does_not_turn_a_failure_into_success(web):
    assert exit_code_into_closed_pipe(web, "status", "recipe.yaml", "--check") == 1
    assert exit_code_into_closed_pipe(web, "verify", "recipe.yaml") == 1
    assert exit_code_into_closed_pipe(web, "run", "recipe.yaml", streams=("stdout", "stderr")) == 2


def test_a_closed_pipe_is_no_failure_and_does_not_stop_a_deletion(web):
    web.build()
    old_version = web.version()
    web.delete("data/b.jsonl")
    web.build()
    assert exit_code_into_closed_pipe(web, "show", "recipe.yaml", "web") == 0
    assert exit_code_into_closed_pipe(web, "gc", "recipe.yaml", "--delete", "--keep", "0") == 0
    assert not old_version.exists()


def test_show_prints_twenty_rows_or_all_as_json(web):
    assert "is stale" in web.cli("show", "web").err
    web.build()
    assert web.cli("show", "web").out.endswith("20 of 32 rows.\n")
    assert (len(web.show()), len(web.show("--limit", 3)), len(web.show("--stage", "ingest"))) == (32, 3, 33)
    [rejected] = web.show("--rejected")
    assert rejected.items() >= {"_file": "data/a.jsonl", "_line": 31, "_reason": "length", "text": "no"}.items()
    assert 'Did you mean "filter"?' in web.cli("show", "web", "--stage", "filters").err
    assert 'Did you mean "web"?' in web.cli("show", "wbe").err


def test_show_prints_text_as_text(project):
    project.write("data/a.jsonl", [{"text": "[bold]a\x1b[2J\nb"}])
    project.dataset()
    project.build()
    assert "[bold]a\\x1b[2J\\nb" in project.cli("show", "web").out


def test_init_writes_a_valid_recipe_and_overwrites_nothing(project):
    assert main(["init", str(project.folder)]) == 0
    assert project.cli("check").code == 0
    project.write("recipe.yaml", "mine")
    assert main(["init", str(project.folder)]) == 2
    assert project.path.read_text() == "mine"


def test_show_loses_no_field_that_shares_a_name_with_ours(project):
    project.write("data/a.jsonl", [{"body": "hello", "text": "other", "query": "q"}, {"body": "b", "m": {"text": 1}}])
    project.dataset({"path": "data", "text": "body"})
    project.build()
    first, second = project.show()
    assert (first["text"], first["source.text"], second["m"]) == ("hello", "other", {"text": 1})
    assert "hello" in project.cli("show", "web").out


def test_ctrl_c_stops_a_run_and_keeps_the_replies_in_flight(project, model):
    project.write("data/a.jsonl", docs("a", 50))
    project.recipe({"web": {"source": "data", "qa": {"model": "m"}}}, models={"m": model.settings | {"concurrency": 2}})
    quick, model.answer = model.answer, lambda passage: time.sleep(0.5) or quick(passage)
    with subprocess.Popen([BIN / "dj-assets", "run", project.path], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: model.passages)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith("Interrupted. What was finished is kept.\n")
    assert (process.returncode, len(model.passages) < 50) == (130, True)
    model.answer = quick
    project.build()
    assert len(model.passages) == 50


def test_a_narrow_table_of_rejected_rows_keeps_the_reason_and_the_files_name(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "140")
    chat = {"question": "Why is that? " * 9, "answer": "", "topic": "weather"}
    project.write("data/a/long/way/down/in/folders/chats.jsonl", f"{{\n{json.dumps(chat)}\n")
    project.dataset(filter=["empty_answers"], source={"path": "data", "max_unreadable": 0.5})
    project.build()
    header, _, row, _ = project.cli("show", "web", "--rejected").out.splitlines()
    assert not {"query", "response", "topic"} & set(header.split())
    assert "chats.jsonl" in row and "empty_answers" in row and len(row) <= 140
