"""The private parts of dependencies that the `*_compat` modules use. A failure here means that one has changed.

`test_decoding.py` covers `transformers_compat`, and `test_buckets.py` covers two writers racing to create an object.
"""

import fsspec
from google.cloud import storage
from google.oauth2.credentials import Credentials

from dj_resources.storage import Storage, s3_compat
from dj_resources.storage.gcs_compat import credentials_of
from dj_tests.servers import free_port


def test_a_gcs_client_gives_up_its_credentials():
    credentials = Credentials("a token")
    client = storage.Client(
        "a-project", credentials, client_options={"api_endpoint": f"http://127.0.0.1:{free_port()}"}
    )
    assert credentials_of(client) is credentials


def test_an_s3_listing_uses_our_date_parser_and_gets_botocores_dates(bucket, monkeypatch):
    bucket.pipe_file("bucket/data/a", b"x")
    [plain_info] = fsspec.filesystem("s3", skip_instance_cache=True).ls("bucket/data", detail=True)
    parse = s3_compat._parse_timestamp
    parsed_dates = []

    def recording_parse(value):
        parsed_dates.append(parse(value))
        return parsed_dates[-1]

    monkeypatch.setattr(s3_compat, "_parse_timestamp", recording_parse)
    folder = Storage({"s3": {"skip_instance_cache": True}}).folder("s3://bucket/data")
    assert [entry.path for entry in folder.walk(lambda path: True)] == ["a"]
    assert parsed_dates == [plain_info["LastModified"]]
