"""What differs between object stores: how they get credentials, how they upload, and what they say about an object.

A `cloud` is the name of a kind of store: `s3`, `gcs`, `hf` for the Hugging Face hub, or any other protocol of fsspec.
An `info` is the dictionary that fsspec returns for one object.
"""

import base64
import json
import math
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from dj_resources.errors import UserError
from dj_resources.storage.gcs_compat import credentials_of

CLOUD_BY_PROTOCOL = {"gs": "gcs", "gcs": "gcs", "s3": "s3", "s3a": "s3"}
BUCKET_CLOUDS = ("s3", "gcs")
"""The clouds whose paths begin with a bucket. Each is also the name of the extra that installs its client."""
UPLOAD_PART_BYTES = 16 << 20
"""With the clients' own defaults, each upload would hold 500 MB in memory."""
S3_PARALLEL_PARTS = 4
S3_COPY_PART_BYTES = 50 << 20
S3_MAX_PARTS = 10_000
GCS_ENCRYPTION_FIELDS = ("kmsKeyName", "customerEncryption")
"""An object has one of these if it is encrypted with the customer's key. GCS then lists it without its checksums."""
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


def gcs_download_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for a gcsfs that downloads each object as it is stored.

    GCS lists an object that has `Content-Encoding: gzip` with its compressed size. It sends those bytes, and honours
    ranges, only to a client that accepts gzip. That client must then not unpack them by itself.
    """
    session = dict(options.get("session_kwargs") or {})
    session["headers"] = {**session.get("headers", {}), "Accept-Encoding": "gzip"}
    session["auto_decompress"] = False
    return {**options, "session_kwargs": session}


def upload_options(cloud: str, size: int) -> dict[str, int]:
    """Return the arguments for fsspec's `put_file`, for a file of `size` bytes."""
    if cloud == "gcs":
        return {"chunksize": UPLOAD_PART_BYTES}
    if cloud != "s3":
        return {}
    part_bytes = _s3_part_bytes(size, UPLOAD_PART_BYTES)
    # Fewer large parts are sent at once, so that they take no more memory than the usual ones.
    parallel_parts = max(1, S3_PARALLEL_PARTS * UPLOAD_PART_BYTES // part_bytes)
    return {"chunksize": part_bytes, "max_concurrency": parallel_parts}


def copy_options(cloud: str, size: int) -> dict[str, int]:
    """Return the arguments for fsspec's `cp_file`, for an object of `size` bytes."""
    part_bytes = _s3_part_bytes(size, S3_COPY_PART_BYTES)
    if cloud == "s3" and part_bytes > S3_COPY_PART_BYTES:
        return {"block": part_bytes}
    return {}


def _s3_part_bytes(size: int, usual_part_bytes: int) -> int:
    return max(usual_part_bytes, math.ceil(size / S3_MAX_PARTS))


def generation_in_place_of_checksum(cloud: str, info: Mapping[str, Any]) -> str:
    """Return the generation of a GCS object that listings give no checksum for, or else an empty string.

    Each write of an object's content makes a new generation, and a change to its metadata does not.
    """
    if cloud != "gcs" or not info.get("generation"):
        return ""
    if checksum_of(cloud, info) and not _first_value(info, GCS_ENCRYPTION_FIELDS):
        return ""
    return f"generation {info['generation']}"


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
