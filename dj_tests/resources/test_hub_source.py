"""Sources on the Hugging Face hub, against a server that has its calls, its commits and its limit on API requests."""

import hashlib
import io
import json
import posixpath
import re
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import polars as pl
import pytest

from dj_assets.io.source_file import SourceFile
from dj_tests.project import docs
from dj_tests.web_servers import Handler, lines

CALL = re.compile(r"(/api)?/datasets/o/d(/(?P<verb>[\w-]+)/(?P<revision>[^/]+)/?(?P<path>.*))?")


class Hub(Handler):
    """Serves the dataset `o/d`. `server.commits` has the files of each commit, and any branch is at the last one."""

    def answer(self):
        server = self.server
        url = urlsplit(self.path)
        call = CALL.fullmatch(url.path)
        revision = call["revision"] if call["revision"] in server.commits else list(server.commits)[-1]
        files = server.commits[revision]
        path = unquote(call["path"] or "")
        if call["verb"] == "resolve":
            server.downloads += 1
            return self.reply_with_range(files[path])

        server.api_requests += 1
        if server.api_requests > server.api_limit:
            return self.reply(b'{"error": "Too many requests"}', 429, {"RateLimit": '"api";r=0;t=0'})
        entries = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        folders = {str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]}
        entries += [{"type": "directory", "path": folder, "oid": "0"} for folder in sorted(folders)]
        if call["verb"] == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            answer = [entry for entry in entries if entry["path"] in asked]
        elif call["verb"] == "tree":
            if path not in ("", *folders):
                return self.reply(b"{}", 404, {"X-Error-Code": "EntryNotFound"})
            is_recursive = "recursive=true" in url.query.lower() and not path
            answer = [entry for entry in entries if is_recursive or posixpath.dirname(entry["path"]) == path]
        else:
            answer = {"id": "o/d", "sha": revision}
        return self.reply(json.dumps(answer).encode())

    do_GET = do_POST = answer


@pytest.fixture
def hub(serve, monkeypatch):
    server = serve(Hub)
    server.commits = {}
    server.commit = lambda files: server.commits.update({f"{len(server.commits):040x}": files})
    server.downloads = 0
    server.api_requests = 0
    server.api_limit = 1000
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": False})
    return server


@pytest.mark.parametrize("path", ["/data/*.jsonl", "/data/a.jsonl", "", "@refs/convert/parquet/data", "@v1/*/a.jsonl"])
def test_a_change_is_found_without_a_download(project, hub, path):
    project.dataset(f"hf://datasets/o/d{path}")
    for label in "ab":
        hub.commit({"data/a.jsonl": lines(docs(label, 3))})
        downloads = hub.downloads
        assert (project.cli("status", "--check").code, hub.downloads) == (1, downloads)
        project.build()
        assert project.texts() == [row["text"] for row in docs(label, 3)]


@pytest.mark.parametrize("is_named_one_by_one", [False, True])
def test_the_requests_to_the_api_do_not_grow_with_the_files(project, hub, is_named_one_by_one):
    files = {f"data/{number}.jsonl": lines(docs(number, 1)) for number in range(40)}
    files["data/large.jsonl"] = lines(docs("large", 30_000))
    hub.commit(files)
    hub.api_limit = 10
    paths = list(files) if is_named_one_by_one else ["data/*.jsonl"]
    project.dataset({"path": [f"hf://datasets/o/d/{path}" for path in paths], "piece_size": "500kB"})
    outcome = project.build()["web/ingest"]
    assert sum(result.rows for result in outcome.results.values()) == 30_040
    assert hub.api_requests <= hub.api_limit


def test_a_commit_during_a_run_is_left_to_the_next_run(project, hub, monkeypatch):
    hub.commit({"data/a.jsonl": lines(docs("a", 3))})
    project.dataset("hf://datasets/o/d/data")
    read = SourceFile.read

    def read_after_a_commit(file):
        hub.commit({"data/a.jsonl": lines(docs("b", 3))})
        return read(file)

    with monkeypatch.context() as patched:
        patched.setattr(SourceFile, "read", read_after_a_commit)
        project.build()
    assert [sample["txt"] for sample in project.samples().values()] == [row["text"] for row in docs("a", 3)]
    project.build()
    assert project.texts() == [row["text"] for row in docs("b", 3)]


def test_data_juicers_remote_dataset_is_read_from_the_hubs_parquet_files(project, hub, monkeypatch):
    monkeypatch.chdir(project.folder)
    files = {}
    for split in ("train", "test"):
        pl.DataFrame(docs(split, 2)).write_parquet(content := io.BytesIO())
        files[f"question/{split}/0000.parquet"] = content.getvalue()
    hub.commit(files)
    config = {"type": "remote", "source": "huggingface", "path": "o/d", "name": "question", "split": "test"}
    project.write("recipe.yaml", json.dumps({"dataset": {"configs": [config]}, "process": []}))
    assert "o/d@refs/convert/parquet/" in project.cli("convert").out
    assert hub.api_requests == 0
    project.build()
    assert project.texts(name="data") == [row["text"] for row in docs("test", 2)]


def test_a_used_up_limit_says_what_to_do(project, hub):
    hub.commit({"data/a.jsonl": lines(docs("a", 3))})
    hub.api_limit = 0
    project.dataset("hf://datasets/o/d/data")
    said = project.cli("status")
    assert said.code == 2
    assert "(status 429). Run again in a few minutes. The hub allows more requests with a token." in said.err
