"""A model's replies, kept by request in `.replies/`, where nothing that cleans `.work/` will touch them."""

import json
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dj_assets.recipe.machine import Budget
from dj_assets.store.hashing import canonical, hash_json
from dj_assets.store.journal import Journal
from dj_assets.store.notes import FORMAT, check_format
from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models import LanguageModel, Reply, Request
from dj_resources.models.base import Deliver
from dj_resources.storage import Folder

if TYPE_CHECKING:
    from dj_assets.engine.progress import Progress


class Usage(NamedTuple):
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @classmethod
    def total(cls, parts: Iterable["Usage"]) -> "Usage":
        return cls(*map(sum, zip(*parts, strict=True)))

    def __str__(self) -> str:
        requests = f"{self.requests:,} request{'s' * (self.requests != 1)}"
        return f"{requests}, {self.prompt_tokens:,} tokens in and {self.completion_tokens:,} out"


def request_key(request: Request) -> str:
    return hash_json([request.messages, request.sampling._asdict()])


class ReplyCache:
    """Threads may share it, and then ask for nothing twice between them."""

    def __init__(self, folder: Folder, model: LanguageModel, compute: Compute, budget: Budget | None) -> None:
        self.model, self.budget, self._compute = model, budget, compute
        self.spent: dict[str, Usage] = defaultdict(Usage)
        """In this run, by whom."""
        self._journal = Journal(folder, f".replies/{hash_json(model.identity())[:16]}")
        self._lock = threading.Condition()
        self._asking: set[str] = set()
        # An unnamed database lives in a temporary file once it outgrows its cache.
        self._index = sqlite3.connect("", check_same_thread=False)
        self._index.execute("CREATE TABLE replies (request TEXT PRIMARY KEY, line BLOB)")
        for place, line in self._journal.read():
            try:
                self._remember(check_format(json.loads(line), place)["request"], line)
            except (ValueError, KeyError):
                raise UserError(
                    f"{place}: the line {line[:60]!r} is damaged. Remove it, to ask for it again."
                ) from None

    def _remember(self, key: str, line: bytes) -> None:
        with self._lock:
            self._index.execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", (key, line))

    def find(self, request: Request) -> Reply | None:
        with self._lock:
            row = self._index.execute("SELECT line FROM replies WHERE request = ?", (request_key(request),)).fetchone()
        return (
            Reply(**{name: value for name, value in json.loads(row[0]).items() if name in Reply._fields})
            if row
            else None
        )

    def store(self, request: Request, reply: Reply) -> None:
        self._journal.add(_line(request, reply))

    def check_budget(self, more: Usage) -> None:
        if self.budget and more.requests:
            total = Usage.total([*self.spent.values(), more])
            for name, used in {"requests": total.requests, "tokens": sum(total[1:])}.items():
                if (most := getattr(self.budget, name)) is not None and used > most:
                    raise UserError(
                        f"this run would take about {used:,} {name} of {self.model.name}, and its budget is {most:,}."
                        " Replies so far are kept. Raise the budget, or see what the recipe gives with --limit."
                    )

    def fetch(
        self, requests: Iterable[Request], spender: str, progress: "Progress", hear: Deliver | None = None
    ) -> None:
        """Asks for those that are neither stored nor on their way. `hear` is called for one reply at a time."""
        ours: set[str] = set()

        def new() -> Iterator[Request]:
            for request in requests:
                with self._lock:
                    if (key := request_key(request)) in self._asking or self.find(request):
                        continue
                    self.check_budget(Usage(len(self._asking) + 1))
                    self._asking.add(key)
                    ours.add(key)
                yield request

        def deliver(request: Request, reply: Reply) -> None:
            if reply.is_lasting:
                self.store(request, reply)
            with self._lock:
                self._remember(key := request_key(request), _line(request, reply))
                self._asking.remove(key)
                ours.remove(key)
                used = Usage(not (reply.too_long or reply.refused), reply.prompt_tokens, reply.completion_tokens)
                self.spent[spender] = Usage.total([self.spent[spender], used])
                progress.note(str(self.spent[spender]))
                if hear:
                    hear(request, reply)

        try:
            self.model.complete(new(), self._compute, deliver)
        finally:
            with self._lock:
                self._asking -= ours
                self._lock.notify_all()

    def get(self, requests: Sequence[Request], spender: str, progress: "Progress") -> list[Reply]:
        keys = set(map(request_key, requests))
        while len(found := [reply for request in requests if (reply := self.find(request))]) < len(requests):
            self.fetch(requests, spender, progress)
            with self._lock:
                self._lock.wait_for(lambda: self._asking.isdisjoint(keys))
        return found


def _line(request: Request, reply: Reply) -> bytes:
    return canonical({"format": FORMAT, "request": request_key(request), **reply._asdict()})
