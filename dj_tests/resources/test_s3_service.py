"""S3's limits and permissions, against MinIO."""

import gzip
import json
import math
import random

import fsspec
import pytest

from dj_resources.errors import UserError
from dj_resources.storage import Storage, clouds
from dj_tests.project import docs
from dj_tests.web_servers import lines

MIB = 1 << 20
GIB = 1 << 30


@pytest.mark.parametrize("size", [GIB, 10_000 * 16 * MIB + 1, 500 * GIB, 5 << 40])
def test_an_object_of_any_size_has_at_most_10000_parts_of_an_allowed_size(size):
    upload = clouds.upload_options("s3", size)
    for part_bytes in (upload["chunksize"], clouds.copy_options("s3", size).get("block", 50 * MIB)):
        assert math.ceil(size / part_bytes) <= 10_000
        assert 5 * MIB <= part_bytes <= 5 * GIB
    assert upload["chunksize"] * upload["max_concurrency"] <= max(64 * MIB, upload["chunksize"])


def test_an_upload_and_a_copy_keep_to_the_limit_on_parts(bucket, monkeypatch):
    monkeypatch.setattr(clouds, "S3_MAX_PARTS", 2)
    monkeypatch.setattr(clouds, "S3_COPY_PART_BYTES", 5 * MIB)
    monkeypatch.setattr("s3fs.core.MANAGED_COPY_THRESHOLD", 5 * MIB)
    content = random.Random(0).randbytes(40 * MIB)
    folder = Storage().folder("s3://bucket/out")
    folder.write("uploaded", content)
    folder.copy("uploaded", "copied", len(content))
    for name in ("uploaded", "copied"):
        assert bucket.info(f"bucket/out/{name}")["ETag"].endswith('-2"')  # It ends in the number of parts.
        assert folder.read(name) == content


def test_an_empty_folder_is_no_missing_bucket_for_a_role_that_may_list_only_that_folder(bucket):
    allow = {"Effect": "Allow", "Principal": {"AWS": ["*"]}}
    only_team = {"StringLike": {"s3:prefix": ["team/*"]}}
    statements = [
        {**allow, "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::bucket"], "Condition": only_team},
        {**allow, "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::bucket/team/*"]},
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    bucket.call_s3("put_bucket_policy", Bucket="bucket", Policy=policy)
    assert list(Storage({"s3": {"anon": True}}).folder("s3://bucket/team/out").walk(lambda path: True)) == []
    with pytest.raises(UserError, match='there is no bucket "other"'):
        list(Storage().folder("s3://other/out").walk(lambda path: True))


def test_an_object_stored_with_gzip_encoding_is_read_whole(project, bucket):
    rows = docs("a", 200)
    bucket.pipe_file("bucket/data/a.jsonl", gzip.compress(lines(rows)), ContentEncoding="gzip")
    project.dataset("s3://bucket/data")
    project.build()
    assert project.texts() == [row["text"] for row in rows]


def test_the_output_is_no_source_under_another_name_for_the_protocol(project, bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3a", fsspec.config.conf["s3"])
    bucket.pipe_file("bucket/a.jsonl", lines(docs("a", 2)))
    project.recipe({"web": {"source": "s3a://bucket/**/*.jsonl", "export": "jsonl"}}, output="s3://bucket/out/")
    project.build()
    assert project.computed() == {}
