"""Everything that depends on private or undocumented parts of google-cloud-storage and gcsfs."""

from typing import Any

from dj_resources.storage.paged_listing import PAGE_KEYS, Page, PageRequest


def credentials_of(client: Any) -> Any:
    """Return the google-auth credentials of a `google.cloud.storage.Client`, which has no public way to get them."""
    return client._credentials


def list_gcs_page(filesystem: Any, request: PageRequest) -> Page:
    response = filesystem.call(
        "GET",
        "b/{}/o",
        request.bucket,
        prefix=request.prefix or None,
        delimiter=None if request.is_recursive else "/",
        pageToken=request.token,
        maxResults=PAGE_KEYS,
        json_out=True,
    )
    items = response.get("items", ())
    info_by_key = {item["name"]: filesystem._process_object(request.bucket, item) for item in items}
    return Page(info_by_key, response.get("prefixes", ()), response.get("nextPageToken"))
