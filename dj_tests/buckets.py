"""Real object stores on loopback, each with an empty bucket called `bucket`.

The settings go into the environment, so commands that a test starts find the same server, and look nowhere else.
"""

import os
import re
import shutil
import sys
import urllib.request
from collections import Counter
from contextlib import contextmanager
from importlib.util import find_spec

import fsspec
import pytest

from dj_tests.servers import free_port, serving

KEY = "for-tests-only"
REQUEST_KINDS = {"GetObject": "GET", "HeadObject": "HEAD", "PutObject": "PUT", "ListObjectsV2": "LIST"}


def _need(is_there, reason):
    if not is_there and not os.environ.get("CI"):
        pytest.skip(reason)


@contextmanager
def minio(folder):
    """Gives the variables that a client needs."""
    url = f"http://127.0.0.1:{free_port()}"
    server = {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_PROMETHEUS_AUTH_TYPE": "public",  # Its counts of requests can then be read without a token.
    }
    command = ["minio", "server", folder, "--address", url.removeprefix("http://")]
    with serving(command, f"{url}/minio/health/cluster", env=os.environ | server):
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def requests_to_minio():
    """MinIO's own count so far, by kind."""
    with urllib.request.urlopen(f"{os.environ['AWS_ENDPOINT_URL']}/minio/metrics/v3/api/requests") as response:
        metrics = response.read().decode()
    counts = Counter()
    for name, count in re.findall(r'^minio_api_requests_total{name="(\w+)".*} (\S+)$', metrics, re.MULTILINE):
        counts[REQUEST_KINDS.get(name, "other")] += int(float(count))
    return counts


@pytest.fixture
def bucket(tmp_path_factory, monkeypatch):
    """MinIO, as an s3fs file system."""
    _need(shutil.which("minio"), "minio is not on the PATH")
    with minio(tmp_path_factory.mktemp("minio")) as client:
        for name, value in client.items():
            monkeypatch.setenv(name, value)
        # fsspec keeps a client for each endpoint.
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": client["AWS_ENDPOINT_URL"]})
        files = fsspec.filesystem("s3", use_listings_cache=False)
        files.mkdir("bucket")
        yield files


@pytest.fixture
def gcs(monkeypatch):
    """The GCS emulator, as a gcsfs file system."""
    _need(find_spec("gcp_storage_emulator"), "gcp-storage-emulator is not installed")
    port = free_port()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", url := f"http://127.0.0.1:{port}")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    options = ["--host=127.0.0.1", f"--port={port}", "--in-memory", "--default-bucket=bucket"]
    with serving([sys.executable, "-m", "gcp_storage_emulator", "start", *options], url):
        yield fsspec.filesystem("gs", token="anon", endpoint_url=url, use_listings_cache=False)
