"""What goes wrong between here and a bucket. A proxy in front of MinIO watches the requests, and spoils some."""

import base64
import os
import posixpath
import random
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from dj_assets.io.source_file import SourceFile
from dj_resources.errors import UserError
from dj_resources.storage import Storage
from dj_tests.project import docs
from dj_tests.web_servers import lines


def test_a_change_is_found_without_a_download_and_a_run_fetches_only_that_object(project, bucket, proxy):
    bucket.pipe({"bucket/data/a.jsonl": lines(docs("a", 9)), "bucket/data/b.jsonl": lines(docs("b", 9))})
    project.dataset({"path": "s3://bucket/data", "pack_under": 0})
    project.build()
    bucket.pipe({"bucket/data/a.jsonl": lines(docs("a", 9)), "bucket/data/b.jsonl": lines(docs("c", 9))})

    def downloads():
        return [path for method, path, _ in proxy.seen if method == "GET" and path.startswith("/bucket/data/")]

    proxy.seen.clear()
    assert ("changed: b.jsonl" in project.cli("status").out, downloads()) == (True, [])
    assert (project.computed()["web/ingest"], downloads()) == (1, ["/bucket/data/b.jsonl"])


def test_large_objects_go_in_ranges_and_parts_through_errors_and_cut_connections(project, bucket, proxy):
    noise = random.Random(0)
    rows = [{"text": noise.randbytes(200_000).hex()} for _ in range(90)]
    bucket.pipe_file("bucket/data/a.jsonl", lines(rows))
    spoiled = set()

    def fault(method, path, ranged):
        is_chosen = "partNumber=2" in path or (method == "GET" and "data" in path)
        if is_chosen and (method, path, ranged) not in spoiled:
            spoiled.add((method, path, ranged))
            return "cut" if ranged else "refuse"
        return None

    proxy.fault = fault
    project.recipe({"web": {"source": "s3://bucket/data"}}, output="s3://bucket/out")
    project.build()
    assert {(method, bool(ranged)) for method, _, ranged in spoiled} == {("GET", True), ("GET", False), ("PUT", False)}
    proxy.fault = lambda *request: None
    assert project.texts() == [row["text"] for row in rows]


@pytest.mark.parametrize(("server", "url"), [("bucket", "s3://bucket"), ("gcs", "gs://bucket")])
def test_an_object_replaced_during_a_run_and_a_missing_bucket_are_named(project, request, monkeypatch, server, url):
    bucket, opening = request.getfixturevalue(server), SourceFile.read
    bucket.pipe_file("bucket/a.jsonl", lines(docs("a", 9)))

    def open_replaced(file, *arguments):
        bucket.pipe_file("bucket/a.jsonl", replacement)
        return opening(file, *arguments)

    project.dataset(f"{url}/a.jsonl")
    with monkeypatch.context() as patched:
        patched.setattr(SourceFile, "read", open_replaced)
        for replacement in (lines(docs("b", 9)), lines(docs("b", 2))):  # noqa: B007
            with pytest.raises(UserError, match=f"{url}/a.jsonl changed while it was being read"):
                project.build()
    assert not (project.out / "web.yaml").exists()
    for source, output in ((f"{url}x/data/*.jsonl", "out"), (f"{url}/a.jsonl", f"{url}x/out")):
        project.recipe({"web": {"source": source}}, output=output)
        with pytest.raises(UserError, match='there is no bucket "bucketx"'):
            project.build()


def test_missing_and_wrong_credentials_get_one_line(project, bucket, tmp_path):
    project.dataset("s3://bucket/data")
    nowhere = dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"), str(tmp_path / "none"))
    said = project.shell("dj-assets", "status", "recipe.yaml", env=nowhere | {"AWS_ACCESS_KEY_ID": ""})
    assert (said.code, said.err.count("\n"), "no credentials were found" in said.err) == (2, 1, True)
    said = project.shell("dj-assets", "status", "recipe.yaml", env={"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"})
    assert (said.err.count("\n"), "access was refused" in said.err, "a-wrong-secret" in said.err) == (1, True, False)


def test_gcs_credentials_follow_dagster_gcp(gcs, monkeypatch, tmp_path):
    with pytest.raises(UserError, match="not a service account's JSON key in base64") as raised:
        Storage(gcp_credentials=base64.b64encode(b"the secret").decode()).folder("gs://bucket")
    assert "secret" not in str(raised.value)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "none.json"))
    with pytest.raises(UserError, match="both set"):
        Storage(gcp_credentials="e30=").folder("gs://bucket")
    options = {"gs": {"endpoint_url": os.environ["STORAGE_EMULATOR_HOST"]}}
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    with pytest.raises(UserError, match=r"gs://bucket: no credentials were found \(File .*none.json"):
        Storage(options).folder("gs://bucket")


def test_a_web_server_without_ranges_is_a_source(project, serve):
    project.write("site/a.jsonl", rows := docs("a", 9000))
    server = serve(partial(SimpleHTTPRequestHandler, directory=project.folder / "site"))
    project.dataset({"path": f"http://127.0.0.1:{server.server_port}/a.jsonl", "piece_size": "300kB"})
    project.build()
    assert (project.texts(), project.computed()) == ([row["text"] for row in rows], {})


def test_a_bucket_that_goes_down_during_a_run_keeps_a_whole_version(project, bucket, proxy):
    def write(label):
        for name in "abc":
            project.write(f"data/{name}.jsonl", docs(label + name, 3))

    def published():
        version = bucket.cat_file("bucket/out/web.yaml").decode().split()[2]
        shards = bucket.cat_file(f"bucket/out/{version}/train.txt").decode().split()
        content = b"".join(bucket.cat_file(posixpath.normpath(f"bucket/out/{version}/{shard}")) for shard in shards)
        return [content.count(b" of " + label) for label in (b"old", b"new")]

    write("old")
    project.recipe({"web": {"source": {"path": "data", "pack_under": 0}}}, output="s3://bucket/out")
    project.build()
    write("new")
    for last in ("/records/ingest/", ".tar", "index.sqlite", "checksums.json", "web.yaml"):
        proxy.fault = lambda method, path, ranged, last=last: "deny" if method == "PUT" and last in path else None
        with pytest.raises(UserError, match=r"s3://bucket/out/.*access was refused"):
            project.build()
        assert published() == [9, 0]
    proxy.fault = lambda *request: None
    assert (project.computed(), published()) == ({"web/publish": 1}, [0, 9])
