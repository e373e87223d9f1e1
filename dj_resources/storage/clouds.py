"""What differs between object stores: credentials, checksums, uploads, and how they say no."""

import base64
import json
import os
from collections.abc import Mapping
from datetime import datetime
from importlib import import_module
from typing import Any

from dj_resources.errors import UserError

EXTRAS = {"gs": "gcs", "gcs": "gcs", "s3": "s3", "s3a": "s3"}
CHECKSUMS = {"gcs": ("md5Hash", "crc32c"), "s3": ("ETag",), "hf": ("blob_id",)}
STAMPS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "updated", "mtime", "created")
UPLOADS: dict[str, dict[str, int]] = {
    "s3": {"chunksize": 16 << 20, "max_concurrency": 4},
    "gcs": {"chunksize": 16 << 20},
}
"""The clients' own defaults would hold 500 MB for each upload."""
CREDENTIALS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, FSSPEC_S3_ANON=true.",
    "gcs": "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
    "hf": "Set HF_TOKEN, or run `hf auth login`.",
}
NO_CREDENTIALS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "DefaultCredentialsError"}
NO_CONNECTION = {"EndpointConnectionError", "ConnectTimeoutError", "ClientConnectorError", "ConnectError"}


def cloud_of(location: str) -> str:
    protocol = location.partition("://")[0]
    return EXTRAS.get(protocol, protocol)


def gcs_options(project: str | None, gcp_credentials: str | None) -> dict[str, Any]:
    """As dagster-gcp has it: a key in base64, or else Google's default credentials, and never both."""
    options: dict[str, Any] = {"project": project} if project else {}
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # It would ask Google about the bucket.
        options |= {"token": "anon", "endpoint_url": os.environ["STORAGE_EMULATOR_HOST"]}
    elif os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        options["token"] = "google_default"  # Left to itself, gcsfs would pass over a bad file and go on as no one.
    if gcp_credentials and os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        raise UserError("gcp_credentials and GOOGLE_APPLICATION_CREDENTIALS are both set. Keep one.")
    if gcp_credentials:
        try:
            options["token"] = dict(json.loads(base64.b64decode(gcp_credentials)))
        except (TypeError, ValueError):
            raise UserError("gcp_credentials is not a service account's JSON key in base64.") from None
    return options


def client_options(client: Any) -> dict[str, Any]:
    """The project and the credentials of a `google.cloud.storage.Client`, which has no public name for the latter."""
    is_anonymous = type(client._credentials).__name__ == "AnonymousCredentials"
    project = {"project": client.project} if client.project else {}
    return project | {"token": "anon" if is_anonymous else client._credentials}


def list_all(cloud: str, files: Any, root: str) -> dict[str, Any]:
    if cloud == "s3":  # botocore's reading of dates is two thirds of the time that a listing takes.
        files.connect()
        files.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_timestamp)
    found: dict[str, Any] = files.find(root, detail=True)
    return found


def _timestamp(text: object) -> datetime:
    if isinstance(text, str) and text.endswith("Z"):
        return datetime.fromisoformat(text)
    parsed: datetime = import_module("botocore.utils").parse_timestamp(text)
    return parsed


def stamp_of(cloud: str, info: Mapping[str, Any]) -> tuple[str, bool]:
    """With whether it is a checksum."""
    checksum = next((str(info[name]) for name in CHECKSUMS.get(cloud, ()) if info.get(name)), "")
    return checksum or next((str(info[name]) for name in STAMPS if info.get(name)), ""), bool(checksum)


def time_written(info: Mapping[str, Any]) -> int:
    """In nanoseconds, or 0 where the listing does not say. s3fs and gcsfs each have their own name for it."""
    written = info.get("LastModified") or info.get("mtime")
    return int(written.timestamp() * 1e9) if isinstance(written, datetime) else 0


def _kinds(error: BaseException | None) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__} | _kinds(error.__cause__) if error else set()


def is_refusal(error: Exception) -> bool:
    """Asking again would not help."""
    status = getattr(error, "code", None) or getattr(error, "status", None)
    return (
        status in (401, 403)
        or "Forbidden" in str(error)
        or not _kinds(error).isdisjoint({"PermissionError", *NO_CREDENTIALS})
    )


def explain(cloud: str, error: Exception) -> str:
    cause, advice = str(error).partition("\n")[0][:200].rstrip("."), CREDENTIALS.get(cloud, "")
    if not _kinds(error).isdisjoint(NO_CREDENTIALS):
        return f"no credentials were found ({cause}). {advice}"
    if is_refusal(error):
        return f"access was refused ({cause}). Check the credentials. {advice}".strip()
    if not _kinds(error).isdisjoint(NO_CONNECTION):
        return "the server cannot be reached. Check the network and the endpoint."
    return f"{type(error).__name__}: {cause}"
