from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pydantic import PositiveInt, field_validator

from dj_assets.filters.base import BatchFilter, Supplies, bounded
from dj_assets.settings import Mistake
from dj_assets.values import Parameters, Text
from dj_resources.models import Message, Reply, Request, Sampling

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

PROMPT = """Rate a question and its answer, which were written about a passage.

Passage: {passage}

Question: {question}
Answer: {answer}

5 means that the question is clear by itself, and the passage shows the answer to be right.
3 means that the answer is partly right, or the question is vague.
1 means that the answer is wrong, or the passage does not give it.
Reply with "Score:" and one number from 1 to 5."""
SLOTS = {"{passage}": "_passage", "{question}": "query", "{answer}": "response"}
NUMBER = r"(\d+(?:\.\d+)?)(?: ?(?:/|out of) ?(\d+))?"
SCORE = re.compile(rf"(?:(?:score|rating)(?: is| of| ?\([^)]*\))?[\s:：=*\"'\[]*|\A[\s*\[]*){NUMBER}", re.IGNORECASE)
FIRST_REPLIES = 20


class Judge(BatchFilter):
    """Keep QA pairs to which a language model gives `min_score` or more. A reply with no score drops the pair."""

    name = "judge"
    needs_pairs = costly = True
    asks = ("model",)

    model: Text
    """A name under `models`."""
    prompt: Text = PROMPT
    """It may use `{passage}`, `{question}` and `{answer}`, and any scale. Ours asks for 1 to 5."""
    max_tokens: PositiveInt = 16
    """The limit of a reply."""
    parameters: Parameters = {}  # noqa: RUF012 (pydantic copies it)
    """As under `qa`."""
    min_score: float = 4
    """The lowest score."""
    _ask: Callable[[Sequence[Request]], list[Reply]]
    _has_scored: bool = False

    @field_validator("prompt")
    @classmethod
    def _shows_the_pair(cls, prompt: str) -> str:
        if "{question}" not in prompt and "{answer}" not in prompt:
            raise Mistake("the model would not see the pair. Put {passage}, {question} and {answer} where they go.")
        return prompt

    @classmethod
    def thresholds(cls) -> set[str]:
        return {"min_score"}

    def prepare(self, supplies: Supplies) -> None:
        self._ask = supplies.asker("model")

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        requests = list(map(self._request, docs.frame.iter_rows(named=True)))
        if not self._has_scored and len(requests) >= FIRST_REPLIES:
            first = self._ask(requests[:FIRST_REPLIES])
            if all(self._score(reply) is None for reply in first):
                raise Mistake(
                    f"none of {FIRST_REPLIES} replies has a score, so no more are asked for. Change the prompt, or"
                    f" raise max_tokens. One is {first[0].text[:300]!r}"
                )
            self._has_scored = True
        replies = self._ask(requests)
        return {"score": pl.Series(map(self._score, replies), dtype=pl.Float64)}

    def _request(self, row: dict[str, str]) -> Request:
        text = re.sub("|".join(map(re.escape, SLOTS)), lambda match: row[SLOTS[match[0]]], self.prompt)
        opening = "Score:" if self.prompt == PROMPT else ""
        return Request((Message("user", text),), Sampling(self.max_tokens, parameters=self.parameters), opening)

    def _score(self, reply: Reply) -> float | None:
        """The last that it names, since a model may reason first."""
        found = [] if reply.refused else SCORE.findall(reply.spoken)
        if not found or (self.prompt == PROMPT and not (1 <= float(found[-1][0]) <= 5 and found[-1][1] in ("", "5"))):
            return None
        return float(found[-1][0])

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(score=(self.min_score, None))
