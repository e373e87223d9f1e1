"""A model behind an OpenAI-compatible server, such as vLLM, SGLang or llama.cpp."""

import threading
import time
from collections.abc import Iterable
from functools import partial

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models.backoff import Backoff, exponential_delay
from dj_resources.models.base import Deliver, LanguageModel, Reply, Request
from dj_resources.models.chat_client import ChatClient
from dj_resources.models.concurrency import ConcurrencyLimit
from dj_resources.models.credentials import read_credentials
from dj_resources.models.failures import CacheFullError, TransientError
from dj_resources.models.warn_once import WarnOnce
from dj_resources.models.worker_pool import CANCELLATION_POLL_SECONDS, WorkerPool

MAX_FIRST_CONNECTION_TRIES = 3
"""A server that has never answered more likely has a wrong URL than an outage, so it gets only a few tries."""
MAX_TRIES_ALONE = 4
"""A request that fills the server's cache this often with no other of ours in flight is taken to be too long."""


class ServerModel(LanguageModel):
    """Sends up to `concurrency` requests at once, and retries those that fail for a temporary reason.

    `api_key_env` is the name of the environment variable that holds the key, and `headers_env` that of one with further
    headers. `timeout` limits one try, in seconds. A request is retried for up to `retry_seconds` after its first
    failure.
    """

    takes_schemas = True
    takes_images = True

    def __init__(
        self,
        url: str,
        model: str,
        api_key_env: str | None = None,
        concurrency: int = 16,
        timeout: float = 600,
        retry_seconds: float = 900,
        headers_env: str | None = None,
    ) -> None:
        self.name = model
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        self._concurrency = concurrency
        self._retry_seconds = retry_seconds
        self._slots = threading.Semaphore(concurrency)  # The limit holds across threads that each call `complete`.
        self._backoff = Backoff()
        self._in_flight = ConcurrencyLimit(concurrency)
        self._warn = WarnOnce()
        credentials = partial(read_credentials, self._url, api_key_env, headers_env)
        self._client = ChatClient(self._url, model, credentials, timeout)

    def identity(self) -> str:
        # The URL is left out, so that moving the server keeps the stored replies.
        return self.name

    def distrusts(self, request: Request, reply: Reply) -> bool:
        # A full cache, which is no fault of the request, was once stored as this.
        return reply.too_long

    def complete(self, requests: Iterable[Request], compute: Compute, deliver: Deliver) -> None:
        pool = WorkerPool(requests)
        failures: list[UserError] = []

        def answer(request: Request) -> None:
            with self._slots:
                started_at = time.monotonic()
                try:
                    reply = self._send_with_retries(request, compute, pool.stopping)
                except TransientError as error:
                    ending = request.messages[-1].content[-80:]
                    message = f"{self._url}: {error}, at the request that ends {ending!r}. Replies so far are kept."
                    failures.append(UserError(message))
                    # If the server answered others meanwhile, only this request is at fault, and the rest can go on.
                    is_server_down = (self._backoff.last_success or 0) < started_at
                    if is_server_down:
                        raise failures[0] from None
                    return
                if reply is not None:
                    deliver(request, reply)

        pool.run([answer] * self._concurrency, compute.stop_if_cancelled, self._warn_of_waiting)
        if failures:
            raise failures[0]

    def _warn_of_waiting(self, count: int) -> None:
        requests = "1 request" if count == 1 else f"{count:,} requests"
        self._warn(f"{self._url}: waiting for {requests} in flight, to keep the replies. Ctrl-C again gives them up.")

    def _send_with_retries(self, request: Request, compute: Compute, stopping: threading.Event) -> Reply | None:
        """Return the reply, or None if `stopping` is set first. Raise `TransientError` when the retries run out."""
        failure_count = 0
        tries_alone = 0
        next_try_at = 0.0
        deadline: float | None = None
        while (limit := self._wait_for_turn(next_try_at, compute, stopping)) is not None:
            try:
                reply = self._send(request, is_last_try_alone=limit == 1 and tries_alone + 1 >= MAX_TRIES_ALONE)
            except TransientError as error:
                if isinstance(error, CacheFullError):
                    self._warn(
                        f"{self._url}: the server's cache is full, so requests are repeated, fewer at a time."
                        " Give the server a larger context, or lower concurrency."
                    )
                    self._in_flight.record_full_cache(limit)
                    if limit > 1:  # Our own requests may have filled it, so fewer are sent, without a pause.
                        continue
                    tries_alone += 1
                failure_count += 1
                if deadline is None:
                    deadline = time.monotonic() + self._retry_seconds
                is_unreachable = error.setup_advice and not self._backoff.last_success
                if is_unreachable and failure_count >= MAX_FIRST_CONNECTION_TRIES:
                    raise UserError(f"{self._url}: {error}. {error.setup_advice}") from None
                next_try_at = time.monotonic() + max(exponential_delay(failure_count - 1), error.retry_after or 0)
                if next_try_at > deadline:
                    raise TransientError(f"{error} after {failure_count} tries") from None
                self._backoff.record_failure(error.retry_after)
            else:
                self._backoff.record_success()
                self._in_flight.record_success()
                return reply
            finally:
                self._in_flight.release()
        return None

    def _wait_for_turn(self, earliest: float, compute: Compute, stopping: threading.Event) -> int | None:
        """Return the limit on concurrency under which a request may now be sent, or None if `stopping` is set first."""
        while not stopping.is_set():
            compute.stop_if_cancelled()
            pause = max(self._backoff.seconds_remaining(), earliest - time.monotonic())
            if pause > 0:
                stopping.wait(min(pause, CANCELLATION_POLL_SECONDS))
            elif limit := self._in_flight.acquire(CANCELLATION_POLL_SECONDS):
                return limit
        return None

    def _send(self, request: Request, is_last_try_alone: bool) -> Reply:
        try:
            return self._client.send(request)
        except CacheFullError as error:
            if not (is_last_try_alone and error.may_be_too_long):
                raise
            # If another client keeps the cache full, this fails too, and the request is retried.
            self._client.require_room_for_probe(request, str(error), check_again=True)
            return Reply("", too_long=True)
