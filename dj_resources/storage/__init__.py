"""Folders on disks and in buckets, behind one small interface."""

from collections.abc import Mapping
from typing import Any

from dj_resources.storage.clouds import cloud_of, gcs_options
from dj_resources.storage.disk import DiskFolder
from dj_resources.storage.folder import UNREACHABLE, Entry, Folder

__all__ = ["UNREACHABLE", "Entry", "Folder", "Storage", "is_url"]


def is_url(location: str) -> bool:
    return "://" in location


class Storage:
    """Opens folders. `options` holds fsspec's arguments by protocol, such as `{"s3": {"endpoint_url": ...}}`."""

    def __init__(
        self,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        project: str | None = None,
        gcp_credentials: str | None = None,
    ) -> None:
        self._options, self._project, self._gcp_credentials = options or {}, project, gcp_credentials

    def folder(self, location: str) -> Folder:
        if not is_url(location):
            return DiskFolder(location)
        from dj_resources.storage.bucket import BucketFolder

        usual = gcs_options(self._project, self._gcp_credentials) if cloud_of(location) == "gcs" else {}
        return BucketFolder(location, {**usual, **self._options.get(location.partition("://")[0], {})})
