"""What Google documents of Cloud Storage and the emulator lacks. A proxy in front of the emulator adds it."""

import gzip
import http.client
import io
import json
import os
import random
from urllib.parse import unquote, urlsplit

import pytest
from PIL import Image

from dj_assets.io.list_files import copy_files
from dj_assets.io.source_file import SourceFile
from dj_resources.errors import UserError
from dj_resources.storage import Storage
from dj_tests.project import docs
from dj_tests.web_servers import Handler, lines


class CloudStorage(Handler):
    def relay(self):
        path = urlsplit(self.path).path
        if self.command == "GET" and path.rstrip("/") == "/storage/v1/b/bucket":
            # The roles for objects, such as Storage Object Admin, lack this permission.
            return self.reply(b'{"error": {"code": 403, "message": "no storage.buckets.get access"}}', 403)
        is_download = path.startswith("/download/")
        headers = {name: value for name, value in self.headers.items() if name != "Range"}
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)), headers)
        response = upstream.getresponse()
        body = response.read()
        if is_download and response.status == 200:
            return self.download(unquote(path.partition("/o/")[2]), body)
        if self.command == "GET" and response.status == 200:
            body = json.dumps(self.describe(json.loads(body))).encode()
        kept = {name: value for name, value in response.getheaders() if name in ("Location", "Content-Type")}
        return self.reply(body, response.status, kept)

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = relay

    def download(self, name, stored):
        self.server.downloads.append(name)
        if name not in self.server.gzipped:
            return self.reply_with_range(stored)
        if "gzip" in self.headers.get("Accept-Encoding", "") and not self.server.always_unpacks:
            return self.reply_with_range(stored, {"Content-Encoding": "gzip"})
        return self.reply(gzip.decompress(stored), has_length=False)  # Transcoding ignores the range.

    def describe(self, answer):
        for item in answer.get("items", [answer]):
            if item.get("name") in self.server.gzipped:
                item["contentEncoding"] = "gzip"
            if self.server.has_customers_key:
                item["kmsKeyName"] = "projects/p/locations/l/keyRings/r/cryptoKeys/k/cryptoKeyVersions/1"
            if self.server.has_customers_key and "items" in answer:
                del item["md5Hash"], item["crc32c"]
        return answer


@pytest.fixture
def service(gcs, serve, monkeypatch):
    server = serve(CloudStorage)
    server.upstream = os.environ["STORAGE_EMULATOR_HOST"].removeprefix("http://")
    server.gzipped = set()
    server.downloads = []
    server.has_customers_key = False
    server.always_unpacks = False
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)

    def put_gzipped(name, content):
        gcs.pipe_file(f"bucket/{name}", gzip.compress(content, 1))
        server.gzipped.add(name)

    server.put_gzipped = put_gzipped
    return server


def test_objects_stored_with_gzip_encoding_are_read_whole(project, service):
    noise = random.Random(0)
    small = docs("small", 200)
    large = [{"text": noise.randbytes(20_000).hex()} for _ in range(70)]  # It is read in ranges, even when compressed.
    service.put_gzipped("data/a.jsonl", lines([*small, {"text": "Buy a zebra now."}]))
    service.put_gzipped("data/b.jsonl", lines(large))
    service.put_gzipped("words.txt", b"filler\n" * 500 + b"zebra\n")
    for piece_size in ("64MB", "600kB"):
        source = {"path": "gs://bucket/data", "piece_size": piece_size}
        project.dataset(source, filter=[{"flagged_words": {"file": "gs://bucket/words.txt"}}])
        project.build()
        assert project.texts() == [row["text"] for row in small + large]


def test_an_object_that_is_unpacked_on_the_way_is_refused(project, service):
    service.always_unpacks = True
    service.put_gzipped("a.jsonl", lines(docs("a", 200)))
    project.dataset("gs://bucket/a.jsonl")
    with pytest.raises(UserError, match=r"gs://bucket/a.jsonl is listed with [\d,]+ bytes, but more were read"):
        project.build()


def test_objects_under_the_customers_key_go_by_their_generation(project, gcs, service):
    service.has_customers_key = True
    project.recipe({"web": {"source": "gs://bucket/data"}}, output="gs://bucket/out")
    for label in "ab":
        gcs.pipe_file("bucket/data/a.jsonl", lines(docs(label, 3)))
        service.downloads.clear()
        assert project.cli("status", "--check").code == 1
        assert "data/a.jsonl" not in service.downloads
        project.build()
        assert project.texts() == [row["text"] for row in docs(label, 3)]
    service.downloads.clear()
    assert project.computed() == {}
    assert not [name for name in service.downloads if name.endswith((".tar", ".jsonl"))]


def test_an_empty_bucket_is_not_missing_for_a_role_that_sees_only_objects(service):
    assert list(Storage().folder("gs://bucket/out").walk(lambda path: True)) == []
    with pytest.raises(UserError, match='there is no bucket "other"'):
        list(Storage().folder("gs://other/out").walk(lambda path: True))


def test_a_media_file_stored_with_gzip_encoding_is_attached_as_it_was_uploaded(project, gcs, service):
    Image.new("RGB", (4, 4), "red").save(image := io.BytesIO(), "png")
    service.put_gzipped("data/dot.png", image.getvalue())
    gcs.pipe_file("bucket/data/a.jsonl", lines([{"text": "A dot.", "images": ["dot.png"]}]))
    project.dataset("gs://bucket/data/*.jsonl")
    project.build()
    [shard] = project.shards()
    assert image.getvalue() in shard.read_bytes()


def test_a_rule_gets_a_file_stored_with_gzip_encoding_as_it_was_uploaded(service):
    service.put_gzipped("words.txt", b"zebra\n")
    folder = Storage().folder("gs://bucket")
    [copy] = copy_files([SourceFile("words.txt", 0, "words.txt", folder, folder.stat("words.txt"))])
    assert copy.read() == b"zebra\n"
