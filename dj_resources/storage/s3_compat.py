"""Everything that depends on undocumented parts of s3fs and of botocore, the client under it."""

from datetime import datetime
from importlib import import_module
from typing import Any

from dj_resources.storage.paged_listing import PAGE_KEYS, Page, PageRequest

LOST_RACE_CODES = ("PreconditionFailed", "ConditionalRequestConflict")


def use_fast_timestamp_parser(filesystem: Any) -> None:
    """Make an `S3FileSystem` parse dates with the standard library.

    botocore's own parser accepts any format of date, and takes two thirds of the time of a listing.
    """
    filesystem.connect()  # This creates the session, if there is none yet.
    parser_factory = filesystem.session.get_component("response_parser_factory")
    parser_factory.set_parser_defaults(timestamp_parser=_parse_timestamp)


def _parse_timestamp(value: object) -> datetime:
    # Listings have ISO 8601 dates. HTTP headers have another format, which is left to botocore.
    if isinstance(value, str) and value.endswith("Z"):
        return datetime.fromisoformat(value)
    parsed: datetime = import_module("botocore.utils").parse_timestamp(value)
    return parsed


def list_one_object(filesystem: Any, bucket: str, prefix: str) -> None:
    """Ask S3 for the shortest listing. It raises `FileNotFoundError` for a missing bucket, but not an empty one."""
    # `req_kw` says that the requester pays, if the file system was set up so.
    filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1, **filesystem.req_kw)


def list_s3_page(filesystem: Any, request: PageRequest) -> Page:
    use_fast_timestamp_parser(filesystem)
    arguments = {"Bucket": request.bucket, "Prefix": request.prefix, "MaxKeys": PAGE_KEYS, **filesystem.req_kw}
    if request.token:
        arguments["ContinuationToken"] = request.token
    if not request.is_recursive:
        arguments["Delimiter"] = "/"
    response = filesystem.call_s3("list_objects_v2", **arguments)
    info_by_key = {item["Key"]: {**item, "size": item["Size"]} for item in response.get("Contents", ())}
    folders = [item["Prefix"] for item in response.get("CommonPrefixes", ())]
    return Page(info_by_key, folders, response["NextContinuationToken"] if response["IsTruncated"] else None)


def head_object(filesystem: Any, full_path: str) -> dict[str, Any]:
    """Like fsspec's `info`, without the second request, which finds out whether a missing object is a folder."""
    bucket, key, version = filesystem.split_path(full_path)
    if not key or version:
        return dict(filesystem.info(full_path))
    response = filesystem.call_s3("head_object", filesystem.kwargs, Bucket=bucket, Key=key, **filesystem.req_kw)
    return {**response, "type": "file", "size": response["ContentLength"]}


def is_lost_race(error: OSError) -> bool:
    """Return whether a write that must not overwrite failed because another writer created the object first.

    s3fs can report this as a plain `OSError`, with S3's error code only in the exception that caused it.
    """
    return any(code in str(error.__cause__) for code in LOST_RACE_CODES)
