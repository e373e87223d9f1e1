"""Everything that depends on private parts of google-cloud-storage."""

from typing import Any


def credentials_of(client: Any) -> Any:
    """Return the google-auth credentials of a `google.cloud.storage.Client`, which has no public way to get them."""
    return client._credentials
