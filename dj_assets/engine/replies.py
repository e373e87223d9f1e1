"""Keeps every reply of a language model, so that no request is paid for twice.

Replies are appended to files in `.replies/`, outside `.work/`, where garbage collection never looks. An index in
`.work/reply_index/` lets a run load only the replies that it needs.
"""

import json
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from dj_assets.engine.output_store import OutputStore
from dj_assets.recipe import Recipe
from dj_assets.recipe.resource_settings import ModelBudget
from dj_assets.store.hashing import canonical_json, hash_json
from dj_assets.store.journal import Journal, Line
from dj_assets.store.journal_index import JournalIndex
from dj_assets.store.notes import FORMAT, check_format
from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models import LanguageModel, Reply, Request
from dj_resources.models.base import PROBE_MESSAGE

REPLY_VERSION = 2
"""Stored with each reply. One without it is from the first release, and counts unless `LanguageModel.distrusts` it."""
CHOSEN = ""
"""The place of a loaded reply that this run has used or received. It sorts before every place in the journal."""


class Usage(NamedTuple):
    """The requests that a language model has answered, and the tokens that they took."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @classmethod
    def total(cls, parts: Iterable["Usage"]) -> "Usage":
        return cls(*map(sum, zip(*parts, strict=True)))

    def __str__(self) -> str:
        noun = "request" if self.requests == 1 else "requests"
        return f"{self.requests:,} {noun}, {self.prompt_tokens:,} tokens in and {self.completion_tokens:,} out"


def request_key(request: Request) -> str:
    """Return what a reply is stored under. Changing this would have every stored reply paid for again."""
    return hash_json(request.identity())


class ReplyCache:
    """The stored replies of one model, and the way to ask it for more. Threads that share it ask for nothing twice."""

    def __init__(self, store: OutputStore, model: LanguageModel, compute: Compute, budget: ModelBudget | None) -> None:
        self.model = model
        self.budget = budget
        self.spent: dict[str, Usage] = defaultdict(Usage)
        """The requests and tokens that each step has used in this run, by the step's name."""
        self._compute = compute
        model_hash = hash_json(model.identity())[:16]
        self._journal = Journal(store.root, f".replies/{model_hash}")
        self._index = JournalIndex(
            self._journal, store.root, f".work/reply_index/{model_hash}", _key_of_line, store.read_only
        )
        self._lock = threading.Condition()
        self._keys_in_flight: set[str] = set()
        self._unstored_empty_lines: list[bytes] = []
        """Empty replies wait here, since those of a broken server should not outlast its repair."""
        self._latest_empty_request: Request | None = None
        """The request of the latest empty reply, unless a reply with text has come since."""
        self._accepting_lock = threading.Lock()
        # An unnamed database moves to a temporary file once it outgrows its cache.
        self._loaded = sqlite3.connect("", check_same_thread=False)
        self._loaded.execute("CREATE TABLE replies (request TEXT PRIMARY KEY, version INTEGER, place TEXT, line BLOB)")
        self._load(self._index.unindexed_lines())

    def _load(self, lines: Iterable[Line]) -> None:
        for line in lines:
            stored = _parse_line(line)
            place = f"{line.location.rpartition('/')[2]} {line.offset:020}"
            self._add(stored["request"], stored.get("version", 1), place, line.content)

    def _add(self, key: str, version: int, place: str, line: bytes) -> None:
        """Of two replies to one request, the one with the higher version counts, and otherwise the first by `place`."""
        with self._lock:
            self._loaded.execute(
                "INSERT INTO replies VALUES (?, ?, ?, ?) ON CONFLICT (request)"
                " DO UPDATE SET version = excluded.version, place = excluded.place, line = excluded.line"
                " WHERE excluded.version > version OR (excluded.version = version AND excluded.place < place)",
                (key, version, place, line),
            )

    def _choose_reply(self, key: str) -> tuple[int, bytes] | None:
        """Return the version and the line of the reply that counts. It stays the same for the rest of the run."""
        query = "SELECT version, line FROM replies WHERE request = ? AND place = ?"
        with self._lock:
            row: tuple[int, bytes] | None = self._loaded.execute(query, (key, CHOSEN)).fetchone()
            if row is None:
                self._load(self._index.lines_near(key))
                self._loaded.execute("UPDATE replies SET place = ? WHERE request = ?", (CHOSEN, key))
                row = self._loaded.execute(query, (key, CHOSEN)).fetchone()
        return row

    def index_new_replies(self) -> None:
        with self._lock:
            self._index.add_own_segments()

    def find(self, request: Request) -> Reply | None:
        """Return the reply to a request if it is stored, or has come in this run."""
        row = self._choose_reply(request_key(request))
        if row is None:
            return None
        version, line = row
        reply = Reply.from_stored(json.loads(line))
        if version < REPLY_VERSION and self.model.distrusts(request, reply):
            return None
        return reply

    def store(self, request: Request, reply: Reply) -> None:
        """Keep a reply for later runs."""
        self._journal.add(_journal_line(request, reply))

    def accept_empty_replies(self, step_name: str) -> None:
        """Store the empty replies that wait, or raise `UserError` if the model has stopped writing altogether.

        Call this before a result is made from them.
        """
        with self._accepting_lock:
            with self._lock:
                lines = list(self._unstored_empty_lines)
                request = self._latest_empty_request
            if not lines:
                return
            if request is not None:
                self._require_any_text(request, step_name)
            self._journal.add(b"\n".join(lines))
            with self._lock:
                del self._unstored_empty_lines[: len(lines)]

    def _require_any_text(self, request: Request, step_name: str) -> None:
        replies: list[Reply] = []
        self.model.complete([request.as_probe()], self._compute, lambda _, reply: replies.append(reply))
        with self._lock:
            self.spent[step_name] = Usage.total([self.spent[step_name], *map(_usage_of, replies)])
        if any(reply.is_empty for reply in replies):
            raise UserError(
                f'{self.model.name} gives empty replies, even to "{PROBE_MESSAGE.content}" Repair the model or its'
                " server, and run again. The empty replies are not stored."
            )

    def check_budget(self, planned: Usage) -> None:
        """Raise `UserError` if this usage, on top of what the run has spent, would pass the model's budget."""
        if self.budget is None or planned.requests == 0:
            return
        total = Usage.total([*self.spent.values(), planned])
        self._check_limit(total.requests, self.budget.requests, "requests")
        self._check_limit(total.prompt_tokens + total.completion_tokens, self.budget.tokens, "tokens")

    def _check_limit(self, amount: int, limit: int | None, unit: str) -> None:
        if limit is not None and amount > limit:
            raise UserError(
                f"this run would take about {amount:,} {unit} of {self.model.name}, and its budget is {limit:,}."
                " Replies so far are kept. Raise the budget, or see what the recipe gives with --limit."
            )

    def fetch(
        self,
        requests: Iterable[Request],
        step_name: str,
        report_progress: Callable[[str], None],
        on_reply: Callable[[Request, Reply], None] | None = None,
    ) -> None:
        """Send the model those requests that are neither answered nor in flight, and wait for their replies.

        `on_reply` is called for one new reply at a time.
        """
        keys_sent_here: set[str] = set()

        def new_requests() -> Iterator[Request]:
            for request in requests:
                key = request_key(request)
                with self._lock:
                    if key in self._keys_in_flight or self.find(request):
                        continue
                    self.check_budget(Usage(requests=len(self._keys_in_flight) + 1))
                    self._keys_in_flight.add(key)
                    keys_sent_here.add(key)
                yield request

        def receive(request: Request, reply: Reply) -> None:
            if reply.should_be_stored:
                self.store(request, reply)
            key = request_key(request)
            line = _journal_line(request, reply)
            with self._lock:
                if reply.is_empty:
                    self._unstored_empty_lines.append(line)
                    self._latest_empty_request = request
                elif reply.should_be_stored:
                    self._latest_empty_request = None
                self._add(key, REPLY_VERSION, CHOSEN, line)
                self._keys_in_flight.remove(key)
                keys_sent_here.remove(key)
                self.spent[step_name] = Usage.total([self.spent[step_name], _usage_of(reply)])
                report_progress(str(self.spent[step_name]))
                if on_reply:
                    on_reply(request, reply)

        try:
            self.model.complete(new_requests(), self._compute, receive)
        finally:
            with self._lock:
                self._keys_in_flight -= keys_sent_here
                self._lock.notify_all()

    def get(self, requests: Sequence[Request], step_name: str, report_progress: Callable[[str], None]) -> list[Reply]:
        """Return the reply to each request, asking the model for those that are missing."""
        keys = {request_key(request) for request in requests}
        while True:
            replies = [reply for reply in map(self.find, requests) if reply]
            if len(replies) == len(requests):
                self.accept_empty_replies(step_name)
                return replies
            self.fetch(requests, step_name, report_progress)
            # Another thread may have sent some of them. If it fails, the next round sends those again.
            with self._lock:
                self._lock.wait_for(lambda: self._keys_in_flight.isdisjoint(keys))


def _parse_line(line: Line) -> dict[str, Any]:
    try:
        stored = json.loads(line.content)
    except ValueError:
        stored = None
    if not isinstance(stored, dict) or not isinstance(check_format(stored, line.location).get("request"), str):
        message = f"the line {line.content[:60]!r} is damaged. Remove it, to ask for it again."
        raise UserError(f"{line.location}: {message}")
    return stored


def _key_of_line(line: Line) -> str:
    key: str = _parse_line(line)["request"]
    return key


def _usage_of(reply: Reply) -> Usage:
    was_answered = reply.prompt_tokens > 0 or not (reply.too_long or reply.refused)
    return Usage(int(was_answered), reply.prompt_tokens, reply.completion_tokens)


def _journal_line(request: Request, reply: Reply) -> bytes:
    header = {"format": FORMAT, "version": REPLY_VERSION, "request": request_key(request)}
    return canonical_json(header | reply.to_stored())


class ReplyCaches:
    """The reply caches of one run. Each is opened when a step first needs it."""

    def __init__(self, recipe: Recipe, store: OutputStore, compute: Compute) -> None:
        self._recipe = recipe
        self._store = store
        self._compute = compute
        self._caches: dict[str, ReplyCache] = {}
        self._lock = threading.Lock()

    def cache_for(self, name: str, model: LanguageModel) -> ReplyCache:
        """Return the cache of the model that has this name in the recipe."""
        with self._lock:
            if name not in self._caches:
                budget = self._recipe.models[name].budget
                self._caches[name] = ReplyCache(self._store, model, self._compute, budget)
            return self._caches[name]

    def index_new_replies(self) -> None:
        """Call this when a step has ended. If it is left out, the next run reads the new replies to index them."""
        for cache in self._caches.values():
            cache.index_new_replies()

    def spent_by(self, step_name: str) -> Usage:
        return Usage.total(cache.spent.get(step_name, Usage()) for cache in self._caches.values())
