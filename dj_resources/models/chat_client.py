"""Sends one request to an OpenAI-compatible server, and works out what its response or its error means.

Servers differ in what they accept and in how they report errors. This module handles those differences, and leaves
concurrency and retries to `ServerModel`.
"""

import json
import os
import re
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from dj_resources.errors import UserError
from dj_resources.models.backoff import Backoff, parse_retry_after
from dj_resources.models.base import Message, Reply, Request

if TYPE_CHECKING:
    import openai

CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|size|window)|max_model_len|(prompt|input) is too long|maximum model length", re.IGNORECASE
)
SCHEMA_ERROR_PATTERN = re.compile(r"response_format|json_schema|grammar", re.IGNORECASE)
INVALID_REQUEST_STATUSES = (400, 422)
RETRYABLE_STATUSES = (408, 409, 429)
"""These are retried, as is every status from 500 up."""
ADVICE_BY_STATUS = {401: " Check api_key_env.", 403: " Check api_key_env.", 404: " Check url and model."}
NEVER_CONNECTED_ERRORS = ("ConnectError", "UnsupportedProtocol")
"""Errors of the HTTP library under openai. They go by name, because that library is openai's choice and not ours."""
MAX_QUOTED_CHARS = 500
PROBE_MESSAGE = Message("user", "Say OK.")
"""Sent in place of a rejected message, to learn whether that message or the settings were at fault."""


class TransientError(Exception):
    """A failure that may be gone on the next try, such as a timeout or a rate limit."""

    def __init__(self, cause: str, retry_after: float | None = None, never_connected: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        """The seconds that the server asked us to wait, if it did."""
        self.never_connected = never_connected


class _Rejection(NamedTuple):
    """An HTTP error from the server, with the API key removed from its message."""

    status: int
    code: str | None
    message: str
    retry_after: float | None

    @property
    def is_context_overflow(self) -> bool:
        if self.status == 413:  # Content Too Large
            return True
        return self.status in (400, 422, 500) and bool(CONTEXT_OVERFLOW_PATTERN.search(self.message))

    @property
    def may_be_about_schema(self) -> bool:
        if self.status in INVALID_REQUEST_STATUSES:
            return True
        return self.status >= 500 and bool(SCHEMA_ERROR_PATTERN.search(self.message))

    @property
    def is_transient(self) -> bool:
        if self.code == "insufficient_quota":  # It has the status of a rate limit, but waiting does not help.
            return False
        return self.status in RETRYABLE_STATUSES or self.status >= 500


class ChatClient:
    """A client for one model on one server, which remembers what that server turned out to support.

    Threads may share it. It only reads `backoff`, to learn whether the server has ever replied.
    """

    def __init__(self, url: str, model: str, api_key_env: str | None, timeout: float, backoff: Backoff) -> None:
        self._url = url
        self._model = model
        self._api_key_env = api_key_env
        self._timeout = timeout
        self._backoff = backoff
        self._openai_client: openai.OpenAI | None = None
        self._openai_client_lock = threading.Lock()
        self._supports_schemas = True
        self._short_request_fits = False
        self._token_limit_field = "max_tokens"

    def send(self, request: Request) -> Reply:
        """Return the server's reply. Raise `TransientError` if a retry may help, and `UserError` if it will not."""
        return self._send(request, with_schema=self._supports_schemas and request.schema is not None)

    def _send(self, request: Request, with_schema: bool) -> Reply:
        token_limit_field = self._token_limit_field  # Read once, since another thread may change it meanwhile.
        outcome = self._post(request, _request_options(request, token_limit_field, with_schema))
        if isinstance(outcome, Reply):
            return outcome
        rejection = outcome
        quoted = rejection.message[:MAX_QUOTED_CHARS]

        if rejection.is_context_overflow:
            if not self._short_request_fits and not self._accepts_probe(request):
                raise UserError(f"{self._url} has no room even without a passage: {quoted} Lower max_tokens.")
            self._short_request_fits = True
            return Reply("", too_long=True)

        # OpenAI's reasoning models refuse `max_tokens`, and name the field that they take in its place.
        asks_for_other_field = rejection.status == 400 and "max_completion_tokens" in rejection.message
        if asks_for_other_field and token_limit_field == "max_tokens":
            self._token_limit_field = "max_completion_tokens"
            return self._send(request, with_schema)

        if with_schema and rejection.may_be_about_schema:
            reply = self._send(request, with_schema=False)
            if not reply.refused:  # The schema was the only difference, so it was the cause.
                self._supports_schemas = False
            return reply

        if rejection.status in INVALID_REQUEST_STATUSES and self._accepts_probe(request):
            return Reply(quoted, refused=True)
        if rejection.is_transient:
            raise TransientError(quoted, rejection.retry_after)
        advice = ADVICE_BY_STATUS.get(rejection.status, "")
        raise UserError(f'{self._url} refused a request for "{self._model}": {quoted}{advice}')

    def _accepts_probe(self, rejected: Request) -> bool:
        """Return whether the server accepts a rejected request once its last message is replaced by a trivial one.

        If it does, the fault lies with that one message. If not, it lies with the settings, and every request has it.
        """
        if rejected.messages[-1] == PROBE_MESSAGE:
            return False
        probe = rejected._replace(messages=(*rejected.messages[:-1], PROBE_MESSAGE))
        try:
            self._send(probe, with_schema=False)
        except UserError:
            return False
        return True

    def _post(self, request: Request, options: dict[str, Any]) -> Reply | _Rejection:
        """Make one HTTP request.

        A rejection is returned and not raised, so that no later error has openai's exception as its context. Servers
        quote a wrong API key in their message, and a traceback would print it.
        """
        client = self._connect()
        import openai

        messages: Any = [{"role": message.role, "content": message.content} for message in request.messages]
        try:
            response = client.chat.completions.create(model=self._model, messages=messages, extra_body=options)
        except openai.APITimeoutError:
            raise TransientError(f"no reply within {self._timeout:g} s") from None
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ in NEVER_CONNECTED_ERRORS:
                raise TransientError("no connection", never_connected=True) from None
            raise TransientError("the connection was dropped") from None
        except json.JSONDecodeError:
            raise TransientError("the reply was not whole JSON") from None
        except openai.APIStatusError as error:
            message = error.message
            if self._api_key_env:
                message = message.replace(client.api_key, "***")
            return _Rejection(error.status_code, error.code, message, parse_retry_after(error.response.headers))
        return self._parse_response(response)

    def _connect(self) -> "openai.OpenAI":
        """Return openai's client, which is created on first use because importing the library is slow."""
        with self._openai_client_lock:
            if self._openai_client is None:
                import openai

                self._openai_client = openai.OpenAI(
                    base_url=self._url, api_key=self._read_api_key(), max_retries=0, timeout=self._timeout
                )
            return self._openai_client

    def _read_api_key(self) -> str:
        if not self._api_key_env:
            return "none"  # Given no key, openai would send OPENAI_API_KEY to whatever server this is.
        key = os.environ.get(self._api_key_env, "").strip()
        if not key or not key.isascii() or not key.isprintable():
            raise UserError(f"{self._url}: set {self._api_key_env}, the variable that api_key_env names, to the key.")
        return key

    def _parse_response(self, response: Any) -> Reply:
        """Turn a successful response into a reply. openai does not validate responses, so any field may be missing."""
        if not getattr(response, "choices", None):
            if self._backoff.last_success:
                raise TransientError("the reply was no chat completion")
            raise UserError(f"{self._url} did not answer with a chat completion. Its URL usually ends in /v1.")
        choice = response.choices[0]
        if choice.finish_reason in ("abort", "error"):
            raise TransientError("the server broke off the reply")
        return Reply(
            _message_text(choice.message),
            cut_off=choice.finish_reason == "length",
            prompt_tokens=getattr(response.usage, "prompt_tokens", None) or 0,
            completion_tokens=getattr(response.usage, "completion_tokens", None) or 0,
        )


def _request_options(request: Request, token_limit_field: str, with_schema: bool) -> dict[str, Any]:
    """Return the fields of the request's body, apart from the model and the messages."""
    sampling = request.sampling
    options: dict[str, Any] = {token_limit_field: sampling.max_tokens, "temperature": sampling.temperature}
    if sampling.seed is not None:
        options["seed"] = sampling.seed
    if with_schema:
        json_schema = {"name": "reply", "strict": True, "schema": request.schema}
        options["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    options.update(sampling.parameters)
    return options


def _message_text(message: Any) -> str:
    """Return the text of a message, whose content may be a string, a list of parts, or missing."""
    content = getattr(message, "content", None)
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return ""
