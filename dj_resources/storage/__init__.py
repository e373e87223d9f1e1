"""Storage on disks and in buckets. `Storage` opens a path or a URL as a `Folder`, which works the same for both."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from dj_resources.errors import UserError
from dj_resources.storage.cloud_errors import describe_error
from dj_resources.storage.clouds import cloud_of, gcs_options, gcs_options_from_client
from dj_resources.storage.disk import DiskFolder
from dj_resources.storage.folder import UNREACHABLE, Entry, Folder

__all__ = ["UNREACHABLE", "Entry", "Folder", "Storage", "is_url"]


def is_url(location: str) -> bool:
    return "://" in location


class Storage:
    """Opens folders, with the options and credentials that their storage needs.

    `options` holds fsspec's arguments by protocol, such as `{"s3": {"endpoint_url": ...}}`. The rest is for Google
    Cloud Storage: `gcp_credentials` is a service account's JSON key in base64, and `gcs_client` is a function that
    makes a `google.cloud.storage.Client` to take the project and the credentials from. That function is called once,
    when the first `gs://` folder is opened.
    """

    def __init__(
        self,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        project: str | None = None,
        gcp_credentials: str | None = None,
        gcs_client: Callable[[], Any] | None = None,
    ) -> None:
        self._options_by_protocol = options or {}
        self._project = project
        self._gcp_credentials = gcp_credentials
        self._get_gcs_client = None if gcs_client is None else cache(gcs_client)

    def folder(self, location: str) -> Folder:
        """Return the folder at a local path or a URL. The folder does not have to exist yet."""
        if not is_url(location):
            return DiskFolder(location)
        cloud = cloud_of(location)
        options = self._gcs_options(location) if cloud == "gcs" else {}
        protocol = location.partition("://")[0]
        options.update(self._options_by_protocol.get(protocol, {}))
        return _folder_class(cloud)(location, options)

    def _gcs_options(self, location: str) -> dict[str, Any]:
        options = gcs_options(self._project, self._gcp_credentials)
        if self._get_gcs_client is None:
            return options
        try:
            return options | gcs_options_from_client(self._get_gcs_client())
        except Exception as error:
            raise UserError(f"{location}: {describe_error('gcs', error)}") from error


def _folder_class(cloud: str) -> Callable[[str, Mapping[str, Any]], Folder]:
    """Import the class only now, because a local run needs neither fsspec nor the hub's client."""
    if cloud == "hf":
        from dj_resources.storage.hub import HubFolder

        return HubFolder
    if cloud in ("http", "https"):
        from dj_resources.storage.web import WebFolder

        return WebFolder
    from dj_resources.storage.bucket import BucketFolder

    return BucketFolder
