"""A model behind an OpenAI-compatible server, such as vLLM, SGLang or llama.cpp."""

import threading
import time
from collections.abc import Iterable

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models.backoff import Backoff, exponential_delay
from dj_resources.models.base import Deliver, LanguageModel, Reply, Request
from dj_resources.models.chat_client import ChatClient, TransientError
from dj_resources.models.worker_pool import WorkerPool

MAX_FIRST_CONNECTION_TRIES = 3
"""A server that has never answered more likely has a wrong URL than an outage, so it gets only a few tries."""
CANCELLATION_POLL_SECONDS = 1


class ServerModel(LanguageModel):
    """Sends up to `concurrency` requests at once, and retries those that fail for a temporary reason.

    `api_key_env` is the name of the environment variable that holds the key. `timeout` limits one try, in seconds. A
    request is retried for up to `retry_seconds` after its first failure.
    """

    takes_schemas = True

    def __init__(
        self,
        url: str,
        model: str,
        api_key_env: str | None = None,
        concurrency: int = 16,
        timeout: float = 600,
        retry_seconds: float = 900,
    ) -> None:
        self.name = model
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        self._concurrency = concurrency
        self._retry_seconds = retry_seconds
        self._slots = threading.Semaphore(concurrency)  # The limit holds across threads that each call `complete`.
        self._backoff = Backoff()
        self._client = ChatClient(self._url, model, api_key_env, timeout, self._backoff)

    def identity(self) -> str:
        # The URL is left out, so that moving the server keeps the stored replies.
        return self.name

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

        pool.run([answer] * self._concurrency)
        if failures:
            raise failures[0]

    def _send_with_retries(self, request: Request, compute: Compute, stopping: threading.Event) -> Reply | None:
        """Return the reply, or None if `stopping` is set first. Raise `TransientError` when the retries run out."""
        failure_count = 0
        next_try_at = 0.0
        deadline: float | None = None
        while not stopping.is_set():
            compute.stop_if_cancelled()
            pause = max(self._backoff.seconds_remaining(), next_try_at - time.monotonic())
            if pause > 0:
                stopping.wait(min(pause, CANCELLATION_POLL_SECONDS))
                continue
            try:
                reply = self._client.send(request)
            except TransientError as error:
                failure_count += 1
                if deadline is None:
                    deadline = time.monotonic() + self._retry_seconds
                is_unreachable = error.never_connected and not self._backoff.last_success
                if is_unreachable and failure_count >= MAX_FIRST_CONNECTION_TRIES:
                    raise UserError(f"{self._url}: {error}. Is the server running?") from None
                next_try_at = time.monotonic() + max(exponential_delay(failure_count - 1), error.retry_after or 0)
                if next_try_at > deadline:
                    raise TransientError(f"{error} after {failure_count} tries") from None
                self._backoff.record_failure(error.retry_after)
            else:
                self._backoff.record_success()
                return reply
        return None
