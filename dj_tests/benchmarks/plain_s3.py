"""A client that fills a bucket quickly, for the work that a benchmark needs done but does not measure.

botocore spends 3 to 5 ms of CPU on a request, which is several times what MinIO does. This sends unsigned requests
for single objects, and remembers the objects that it has written. Listings are left to s3fs.
"""

import http.client
import json
import os
import threading
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import quote

from s3fs import S3FileSystem


def allow_unsigned_requests(filesystem, bucket):
    statement = {
        "Effect": "Allow",
        "Principal": {"AWS": ["*"]},
        "Action": ["s3:GetObject", "s3:PutObject"],
        "Resource": [f"arn:aws:s3:::{bucket}/*"],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    filesystem.call_s3("put_bucket_policy", Bucket=bucket, Policy=policy)


class PlainS3(S3FileSystem):
    """It is right only while no other process changes what this one has written."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._thread = threading.local()
        self._written = {}

    def _request(self, method, path, body=None):
        if not hasattr(self._thread, "connection"):
            self._thread.connection = http.client.HTTPConnection(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
        try:
            self._thread.connection.request(method, quote(f"/{path}"), body)
            response = self._thread.connection.getresponse()
        except ConnectionError:
            del self._thread.connection  # MinIO closes an idle one. The caller's retry makes another.
            raise
        content = response.read()
        if response.status == 404:
            raise FileNotFoundError(path)
        assert response.status == 200, content
        return content, response.headers

    def put_file(self, local_path, path, **options):
        content = Path(local_path).read_bytes()
        _, headers = self._request("PUT", path, content)
        self._written[path] = (content, _describe(path, len(content), headers["ETag"], headers["Date"]))

    def rm_file(self, path, **options):
        self._written.pop(path, None)
        self.rm(path)

    def cat_file(self, path, start=None, end=None, **options):
        content, _ = self._written.get(path) or self._request("GET", path)
        return content[start:end]

    def info(self, path, **options):
        if path in self._written:
            return self._written[path][1]
        _, headers = self._request("HEAD", path)
        return _describe(path, int(headers["Content-Length"]), headers["ETag"], headers["Last-Modified"])


def _describe(path, size, etag, date):
    return {"name": path, "type": "file", "size": size, "ETag": etag, "LastModified": parsedate_to_datetime(date)}
