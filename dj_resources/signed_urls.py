"""Hides the parts of a URL's query that grant access, as in a presigned link."""

import re

SECRET_PARAMETER = re.compile(
    r"(?i)([?&](?:x-(?:amz|goog)-(?:signature|credential|security-token)|signature|sig|(?:access_)?token|api_?key))"
    r"""=[^&\s'"]*[^&\s'".,:]"""
)


def without_signatures(text: str) -> str:
    return SECRET_PARAMETER.sub(r"\1=hidden", text)
