"""Makes HTTP requests to a model server, each within a time limit. It is the only module that uses openai's client.

Importing that library is slow, so this module is imported when the first request is sent.
"""

import asyncio
import json
import ssl
import threading
from collections.abc import Coroutine, Iterator
from functools import cache
from typing import Any

import openai

from dj_resources.errors import UserError
from dj_resources.models.backoff import parse_retry_after
from dj_resources.models.credentials import Credentials
from dj_resources.models.failures import Rejection, TransientError

NEVER_CONNECTED_ERRORS = ("ConnectError", "UnsupportedProtocol")
"""Errors of the HTTP library under openai. They go by name, because that library is openai's choice and not ours."""


class _ClientWithoutEnvironment(openai.AsyncOpenAI):
    """openai's client, less the headers that it takes from environment variables and would send to any server."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that all requests run on.

    A blocking client can only limit each read, so a server that sends a byte now and then would hold it for ever.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="dj-model-http", daemon=True).start()
    return loop


class Connection:
    """The connections to one server. Threads may share it.

    Its methods return the response's JSON, or its text if it is of another type, or a `Rejection`. A rejection is not
    raised, so that no later error has openai's exception as its context: a traceback would print the key in it.
    """

    def __init__(self, url: str, credentials: Credentials, timeout: float) -> None:
        self.credentials = credentials
        self._url = url
        self._timeout = timeout
        self._loop = _event_loop()
        # Given no key, openai would send OPENAI_API_KEY. The real one is among the credentials' headers.
        self._client = _ClientWithoutEnvironment(base_url=url, api_key="none", max_retries=0, timeout=None)
        self._options: openai.RequestOptions = {"headers": credentials.headers}

    def post(self, path: str, body: dict[str, Any]) -> Any:
        return self._wait_for(self._client.post(path, body=body, cast_to=object, options=self._options))

    def get(self, url: str) -> Any:
        return self._wait_for(self._client.get(url, cast_to=object, options=self._options))

    def _wait_for(self, exchange: Coroutine[Any, Any, Any]) -> Any:
        try:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(exchange, self._timeout), self._loop).result()
        except (TimeoutError, openai.APITimeoutError):
            raise TransientError(f"no whole reply within the timeout of {self._timeout:g} s") from None
        except openai.APIConnectionError as error:
            raise self._explain(error) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise TransientError("the reply was not whole JSON") from None
        except openai.APIStatusError as error:
            headers = error.response.headers
            message = self.credentials.redact(error.message)
            retry_after = parse_retry_after(headers)
            return Rejection(error.status_code, error.code, message, retry_after, headers.get("server", ""))

    def _explain(self, error: openai.APIConnectionError) -> Exception:
        if type(error.__cause__).__name__ not in NEVER_CONNECTED_ERRORS:
            return TransientError("the connection was dropped")
        for cause in _causes(error):
            if isinstance(cause, ssl.SSLCertVerificationError):
                return UserError(
                    f"{self._url}: the server's TLS certificate is not trusted: {cause}. Check the host in url, or set"
                    " SSL_CERT_FILE to a file with the certificate of the authority that signed it."
                )
            if isinstance(cause, ssl.SSLError):
                advice = "If the server does not use TLS, start url with http://."
                return TransientError(f"the TLS handshake failed: {cause}", setup_advice=advice)
        return TransientError("no connection", setup_advice="Is the server running?")


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    while cause is not None:
        yield cause
        cause = cause.__cause__ or cause.__context__
