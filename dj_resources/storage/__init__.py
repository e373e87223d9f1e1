"""Folders on disks and in buckets, behind one small interface."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from dj_resources.errors import UserError
from dj_resources.storage.clouds import client_options, cloud_of, explain, gcs_options
from dj_resources.storage.disk import DiskFolder
from dj_resources.storage.folder import UNREACHABLE, Entry, Folder

__all__ = ["UNREACHABLE", "Entry", "Folder", "Storage", "is_url"]


def is_url(location: str) -> bool:
    return "://" in location


class Storage:
    """Opens folders. `options` holds fsspec's arguments by protocol, such as `{"s3": {"endpoint_url": ...}}`.

    `gcs_client` makes a `google.cloud.storage.Client` to take the project and the credentials from. It is called when
    the first `gs://` folder is opened.
    """

    def __init__(
        self,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        project: str | None = None,
        gcp_credentials: str | None = None,
        gcs_client: Callable[[], Any] | None = None,
    ) -> None:
        self._options, self._project, self._gcp_credentials = options or {}, project, gcp_credentials
        self._gcs_client = gcs_client and cache(gcs_client)

    def folder(self, location: str) -> Folder:
        if not is_url(location):
            return DiskFolder(location)
        from dj_resources.storage.bucket import BucketFolder

        usual = self._gcs_options(location) if cloud_of(location) == "gcs" else {}
        return BucketFolder(location, {**usual, **self._options.get(location.partition("://")[0], {})})

    def _gcs_options(self, location: str) -> dict[str, Any]:
        options = gcs_options(self._project, self._gcp_credentials)
        try:
            return options | client_options(self._gcs_client()) if self._gcs_client else options
        except Exception as error:
            raise UserError(f"{location}: {explain('gcs', error)}") from error
