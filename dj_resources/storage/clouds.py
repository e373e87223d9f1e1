"""What differs between object stores: how they get credentials, how they upload, and what they say about an object.

A `cloud` is the name of a kind of store: `s3`, `gcs`, `hf` for the Hugging Face hub, or any other protocol of fsspec.
An `info` is the dictionary that fsspec returns for one object.
"""

import base64
import json
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from dj_resources.errors import UserError
from dj_resources.storage.gcs_compat import credentials_of

CLOUD_BY_PROTOCOL = {"gs": "gcs", "gcs": "gcs", "s3": "s3", "s3a": "s3"}
BUCKET_CLOUDS = ("s3", "gcs")
"""The clouds whose paths begin with a bucket. Each is also the name of the extra that installs its client."""
UPLOAD_OPTIONS: dict[str, dict[str, int]] = {
    "s3": {"chunksize": 16 << 20, "max_concurrency": 4},
    "gcs": {"chunksize": 16 << 20},
}
"""With the clients' own defaults, each upload would hold 500 MB in memory."""
CHECKSUM_FIELDS = {"gcs": ("md5Hash", "crc32c"), "s3": ("ETag",), "hf": ("blob_id",)}
VERSION_FIELDS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "updated", "mtime", "created")
"""Fields that change when an object is written, best first. They stand in where a store gives no checksum."""


def cloud_of(location: str) -> str:
    protocol = location.partition("://")[0]
    return CLOUD_BY_PROTOCOL.get(protocol, protocol)


def gcs_options(project: str | None, gcp_credentials: str | None) -> dict[str, Any]:
    """Return the arguments for gcsfs.

    As in dagster-gcp, the credentials are either a key in base64 or Google's default ones, and giving both is an error.
    """
    emulator_url = os.environ.get("STORAGE_EMULATOR_HOST")
    key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    options: dict[str, Any] = {}
    if project:
        options["project"] = project
    if emulator_url:
        # With this feature on, gcsfs would ask Google about the bucket, and not the emulator.
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        options["token"] = "anon"
        options["endpoint_url"] = emulator_url
    elif key_file:
        # Left to choose, gcsfs would ignore a bad key file and go on anonymously.
        options["token"] = "google_default"

    if gcp_credentials:
        if key_file:
            raise UserError("gcp_credentials and GOOGLE_APPLICATION_CREDENTIALS are both set. Keep one.")
        try:
            options["token"] = dict(json.loads(base64.b64decode(gcp_credentials)))
        except (TypeError, ValueError):
            raise UserError("gcp_credentials is not a service account's JSON key in base64.") from None
    return options


def gcs_options_from_client(client: Any) -> dict[str, Any]:
    """Return the arguments that give gcsfs the project and the credentials of a `google.cloud.storage.Client`."""
    from google.auth.credentials import AnonymousCredentials

    credentials = credentials_of(client)
    options = {"token": "anon" if isinstance(credentials, AnonymousCredentials) else credentials}
    if client.project:
        options["project"] = client.project
    return options


def checksum_of(cloud: str, info: Mapping[str, Any]) -> str:
    """Return the store's checksum of an object, or an empty string if it gives none."""
    return _first_value(info, CHECKSUM_FIELDS.get(cloud, ()))


def version_of(info: Mapping[str, Any]) -> str:
    """Return a value that changes when an object is written, or an empty string if the store gives none."""
    return _first_value(info, VERSION_FIELDS)


def time_written(info: Mapping[str, Any]) -> int:
    """Return when an object was written, in nanoseconds since the epoch, or 0 if the store does not say."""
    written = info.get("LastModified") or info.get("mtime")  # The first is s3fs's name, and the second is gcsfs's.
    if not isinstance(written, datetime):
        return 0
    return int(written.timestamp() * 1e9)


def _first_value(info: Mapping[str, Any], fields: Iterable[str]) -> str:
    for field in fields:
        if info.get(field):
            return str(info[field])
    return ""
