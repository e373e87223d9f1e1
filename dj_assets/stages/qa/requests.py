"""Asks for all that a run lacks in one stream, so that the model stays busy from one piece to the next."""

import threading
from collections.abc import Callable, Iterable, Iterator

from dj_assets.stages.qa.generator import QaGenerator
from dj_resources.errors import UserError
from dj_resources.models import Reply, Request

FIRST_REPLIES, LONGEST_STREAK = 20, 100
EXAMPLES, EXAMPLE_CHARS = 3, 300


class YieldMonitor:
    """Watches for replies that give nothing: among the first, and later in a long row."""

    def __init__(self, interview: QaGenerator) -> None:
        self._interview, self._least = interview, interview.qa.min_yield
        self._first: dict[str, str | None] = {}
        """By passage, what was wrong."""
        self._streak: list[str] = []
        self._lock = threading.Lock()

    def note(self, passage: str, reply: Reply, is_new: bool) -> None:
        """Stored replies count among the first, so running again after a stop spends nothing more."""
        with self._lock:
            if is_new or len(self._first) < FIRST_REPLIES:
                faults = [fault for _, fault in self._interview.judged(passage, reply, set())]
                fault = f"\n  {faults[0]}: {reply.text[:EXAMPLE_CHARS]!r}" if all(faults) else None
                if len(self._first) < FIRST_REPLIES:
                    self._first[passage] = fault
                self._streak = [*self._streak[-LONGEST_STREAK:], fault] if fault and is_new else []

    def check(self) -> None:
        with self._lock:
            faults = list(filter(None, self._first.values()))
            if (
                len(self._first) == FIRST_REPLIES
                and (usable := FIRST_REPLIES - len(faults)) < self._least * FIRST_REPLIES
            ):
                found = f"only {usable} of the first {FIRST_REPLIES} replies have a usable pair"
            elif self._least and len(faults := self._streak) >= LONGEST_STREAK:
                found = f"none of the last {LONGEST_STREAK} replies has a usable pair"
            else:
                return
        raise UserError(
            f"{found}, and min_yield is {self._least:g}, so no more are asked for. Change the prompt, max_tokens or the"
            f" model, or lower it.{''.join(faults[:EXAMPLES])}"
        )


def ask_all(
    interview: QaGenerator, texts: Callable[[], Iterable[str]], report_progress: Callable[[str], None], spender: str
) -> None:
    """Goes round again while passages overflow, to ask for their parts."""
    watch, in_flight, overflowed = YieldMonitor(interview), dict[str, str](), True

    def missing() -> Iterator[Request]:
        for text in texts():
            for passage, request, reply in interview.exchanges(text):
                if reply is None:
                    watch.check()
                    in_flight[request.messages[-1].content] = passage
                    yield request
                else:
                    watch.note(passage, reply, is_new=False)

    def hear(request: Request, reply: Reply) -> None:
        nonlocal overflowed
        passage = in_flight.pop(request.messages[-1].content, None)
        if passage and reply.too_long and interview.can_halve(passage):
            interview.replies.store(request, reply)  # So that its parts, once paid for, are found again.
            overflowed = True
        elif passage:
            watch.note(passage, reply, is_new=True)
            watch.check()

    while overflowed:
        overflowed = False
        interview.replies.fetch(missing(), spender, report_progress, hear)
