"""Makes the requests of a `generate` step, reads their replies, and decides which to retry."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from dj_assets.engine.replies import ReplyCache
from dj_assets.generation.generator import Exchange, Generator
from dj_assets.stages.generate.config import GenerateConfig
from dj_assets.stages.generate.facts import CUT_OFF
from dj_assets.stages.generate.json_replies import JsonReader, Parsed
from dj_assets.stages.generate.prompts import PromptBuilder, RowPrompt, retry_request
from dj_resources.compute import Compute
from dj_resources.models import Reply, Request

OPENING_TAG = "<think>"
CLOSING_TAG = "</think>"


class Outcome(NamedTuple):
    """What a reply comes to."""

    reply: Reply
    answer: str = ""
    """Its text without any thinking."""
    reasoning: str = ""
    values: tuple[Any, ...] = ()
    """One value for each row that it gives."""
    fault: str | None = None
    may_retry: bool = False


class Attempt(NamedTuple):
    """Which try at one sample of one row a request is."""

    retries_used: int = 0
    previous: Outcome | None = None


class RowGenerator(Generator[Attempt]):
    usable_result = "a usable result"

    def __init__(self, config: GenerateConfig, replies: ReplyCache, compute: Compute) -> None:
        super().__init__(replies, config.min_yield)
        self.config = config
        self.prompts = PromptBuilder(config, compute)
        self._json_reader = None if config.json_schema is None else JsonReader(config.json_schema)

    def first_exchanges(self, rows: pa.RecordBatch) -> Iterator[Exchange[Attempt]]:
        return _exchanges_for(self.prompts.build(rows))

    def likely_exchanges(self, earlier_rows: pa.RecordBatch) -> Iterator[Exchange[Attempt]]:
        return _exchanges_for(self.prompts.build(earlier_rows, is_guess=True))

    def follow_ups(self, exchange: Exchange[Attempt], reply: Reply) -> list[Exchange[Attempt]]:
        retries_used = exchange.subject.retries_used
        if self._json_reader is None or retries_used == self.config.retries:
            return []
        outcome = self._read(exchange.request, reply)
        if outcome.fault is None or not outcome.may_retry:
            return []
        request = retry_request(exchange.request, outcome.answer, outcome.fault)
        return [Exchange(Attempt(retries_used + 1, outcome), request)]

    def find_fault(self, exchange: Exchange[Attempt], reply: Reply) -> str | None:
        return self._final_outcome(exchange, reply).fault

    def stored_outcome(self, request: Request) -> Outcome:
        """Return what came of a first request and its retries, which have all been answered."""
        [exchange] = self.latest([Exchange(Attempt(), request)])
        assert exchange.reply is not None
        return self._final_outcome(exchange, exchange.reply)

    def _final_outcome(self, exchange: Exchange[Attempt], reply: Reply) -> Outcome:
        previous = exchange.subject.previous
        if previous is not None and reply.too_long and not reply.cut_off:
            return previous  # There was no room to retry, so the row's fault is that of the reply before.
        return self._read(exchange.request, reply)

    def _read(self, request: Request, reply: Reply) -> Outcome:
        if reply.too_long:
            return Outcome(reply, fault="the request overflows the model's context")
        if reply.refused:
            return Outcome(reply, fault="the model or its server refused it")
        reasoning, answer = _split_thinking(request, _valid_unicode(reply.text))
        outcome = Outcome(reply, answer, reasoning or _valid_unicode(reply.reasoning).strip())
        if reply.tool_calls and self.config.adds_turn and not reply.cut_off:
            return outcome._replace(values=(answer,))
        if not answer:
            return outcome._replace(fault=CUT_OFF if reply.cut_off else "the reply is empty")
        if self._json_reader is not None:
            return self._read_json(outcome, self._json_reader)
        if reply.cut_off and not self.config.keep_cut_off:
            return outcome._replace(fault=CUT_OFF)
        return outcome._replace(values=(answer,))

    def _read_json(self, outcome: Outcome, reader: JsonReader) -> Outcome:
        if outcome.reply.cut_off:
            # A server that enforces a schema may let the model write white space after whole JSON until the limit.
            parsed = reader.read_exactly(outcome.answer)
            may_lack_digits = outcome.reply.text[-1].isdigit()
            if parsed.fault or may_lack_digits:
                return outcome._replace(fault=CUT_OFF)
        else:
            parsed = reader.read(outcome.answer)
        if parsed.fault is None:
            parsed = self._row_values(parsed.value)
        if parsed.fault:
            return outcome._replace(fault=parsed.fault, may_retry=True)
        return outcome._replace(values=tuple(parsed.value))

    def _row_values(self, value: Any) -> Parsed:
        explode = self.config.explode
        if not explode:
            return Parsed([value])
        if isinstance(explode, str):
            value = value.get(explode) if isinstance(value, dict) else None
        if not isinstance(value, list):
            return Parsed(fault="the reply is not a list" if explode is True else f'the reply has no list "{explode}"')
        return Parsed(value)


def _exchanges_for(prompts: Iterator[RowPrompt]) -> Iterator[Exchange[Attempt]]:
    for prompt in prompts:
        for request in prompt.requests:
            yield Exchange(Attempt(), request)


def _valid_unicode(text: str) -> str:
    return text.encode(errors="replace").decode()  # Arrow takes no lone surrogates.


def _split_thinking(request: Request, text: str) -> tuple[str, str]:
    """Return a reply's thinking and its answer. Tags inside an answer, as in a text about such models, stay there."""
    before, closing_tag, after = text.partition(CLOSING_TAG)
    if before.lstrip().startswith(OPENING_TAG):
        return before.strip().removeprefix(OPENING_TAG).strip(), after.strip()
    # A chat template may write the opening tag itself.
    lacks_opening_tag = closing_tag and OPENING_TAG not in before
    if lacks_opening_tag and not any(CLOSING_TAG in message.content for message in request.messages):
        return before.strip(), after.strip()
    return "", text.strip()
