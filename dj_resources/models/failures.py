"""The ways in which a request to a model server can fail, and how to tell them apart by the server's words."""

import re
from typing import NamedTuple

CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|size|window)|max_model_len|(prompt|input) is too long|maximum model length", re.IGNORECASE
)
CACHE_FULL_PATTERN = re.compile(r"context size has been exceeded|kv cache is full", re.IGNORECASE)
SCHEMA_ERROR_PATTERN = re.compile(r"response_format|json_schema|grammar", re.IGNORECASE)
INVALID_REQUEST_STATUSES = (400, 422)
RETRYABLE_STATUSES = (408, 409, 429)
"""These are retried, as is every status from 500 up."""
MAX_QUOTED_CHARS = 500


class TransientError(Exception):
    """A failure that may be gone on the next try, such as a timeout or a rate limit."""

    def __init__(self, cause: str, retry_after: float | None = None, setup_advice: str | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        """The seconds that the server asked us to wait, if it did."""
        self.setup_advice = setup_advice
        """What to check if the server has never replied, for a failure that then points to a mistake in the setup."""


class CacheFullError(TransientError):
    """The requests that the server was working on did not fit, all together, in the context that they share."""

    def __init__(self, cause: str, may_be_too_long: bool) -> None:
        super().__init__(cause)
        self.may_be_too_long = may_be_too_long
        """False if this server is known to use other words for a request that cannot fit alone."""


class Rejection(NamedTuple):
    """An HTTP error from the server, with the secrets removed from its message."""

    status: int
    code: str | None
    message: str
    retry_after: float | None
    software: str
    """The response's `Server` header."""

    @property
    def quoted(self) -> str:
        return self.message[:MAX_QUOTED_CHARS]

    @property
    def is_invalid_request(self) -> bool:
        return self.status in INVALID_REQUEST_STATUSES

    @property
    def is_cache_full(self) -> bool:
        """llama.cpp says this with status 500, to every request that it is working on. LM Studio passes it on."""
        return bool(CACHE_FULL_PATTERN.search(self.message))

    @property
    def is_context_overflow(self) -> bool:
        if self.status == 413:  # Content Too Large
            return True
        return self.status in (400, 422, 500) and bool(CONTEXT_OVERFLOW_PATTERN.search(self.message))

    @property
    def exceeds_rate_limit_alone(self) -> bool:
        """Whether this one request has more tokens than the account may use in a minute, so that no wait helps."""
        return self.status == 429 and "request too large" in self.message.lower()

    @property
    def asks_for_max_completion_tokens(self) -> bool:
        """OpenAI's reasoning models refuse `max_tokens`, and name the field that they take in its place."""
        return self.status == 400 and "max_completion_tokens" in self.message and not self.is_context_overflow

    @property
    def may_be_about_temperature(self) -> bool:
        return self.is_invalid_request and "temperature" in self.message.lower()

    @property
    def may_be_about_schema(self) -> bool:
        return self.is_invalid_request or (self.status >= 500 and bool(SCHEMA_ERROR_PATTERN.search(self.message)))

    @property
    def is_transient(self) -> bool:
        if self.code == "insufficient_quota":  # It has the status of a rate limit, but waiting does not help.
            return False
        return self.status in RETRYABLE_STATUSES or self.status >= 500
