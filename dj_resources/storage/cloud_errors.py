"""Sorts the exceptions of the clouds' clients into a few kinds, and turns them into messages with advice.

Exceptions are recognized by the names of their classes, because each client is optional and may not be installed.
"""

from http import HTTPStatus

CREDENTIALS_ADVICE = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, FSSPEC_S3_ANON=true.",
    "gcs": "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
    "hf": "Set HF_TOKEN, or run `hf auth login`.",
}
NO_CREDENTIALS_ERRORS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "DefaultCredentialsError"}
NO_CONNECTION_ERRORS = {"EndpointConnectionError", "ConnectTimeoutError", "ClientConnectorError", "ConnectError"}
MAX_QUOTED_CHARS = 200


def is_access_denied(error: Exception) -> bool:
    """Return whether credentials are missing or were refused, in which case a retry would not help."""
    if _status_of(error) in (401, 403) or "Forbidden" in str(error):
        return True
    return _is_or_was_caused_by(error, {"PermissionError", *NO_CREDENTIALS_ERRORS})


def describe_error(cloud: str, error: Exception) -> str:
    """Return one line that says what went wrong and, where that is known, what to do. `cloud` is `s3` or the like."""
    first_line = str(error).partition("\n")[0]
    cause = first_line[:MAX_QUOTED_CHARS].rstrip(".")
    advice = CREDENTIALS_ADVICE.get(cloud, "")
    if _is_or_was_caused_by(error, NO_CREDENTIALS_ERRORS):
        return f"no credentials were found ({cause}). {advice}"
    if is_access_denied(error):
        return f"access was refused ({cause}). Check the credentials. {advice}".strip()
    if _status_of(error) == HTTPStatus.TOO_MANY_REQUESTS:
        advice = f" The hub allows more requests with a token. {advice}" if cloud == "hf" else ""
        return f"the server refuses further requests for now (status 429). Run again in a few minutes.{advice}"
    if _is_or_was_caused_by(error, NO_CONNECTION_ERRORS):
        return "the server cannot be reached. Check the network and the endpoint."
    return f"{type(error).__name__}: {cause}"


def _status_of(error: Exception) -> object:
    """Return the HTTP status, which aiohttp, gcsfs and the hub's client each keep under another name."""
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status or getattr(getattr(error, "response", None), "status_code", None)


def _is_or_was_caused_by(error: BaseException | None, class_names: set[str]) -> bool:
    """Return whether the error, or any in its chain of causes, is an instance of a class with one of these names."""
    while error is not None:
        if any(base.__name__ in class_names for base in type(error).__mro__):
            return True
        error = error.__cause__
    return False
