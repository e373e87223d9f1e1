"""The `judge` filter, which asks a language model to score each question-answer pair.

A pair is a row with a question in `query`, its answer in `response`, and the text that they are about in `_passage`.
`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
`thresholds` names the settings that only `checks` reads, which can change without measuring again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveInt, field_validator

from dj_assets.filters.base import BatchFilter, Supplies, bounded
from dj_assets.settings import RecipeError
from dj_assets.values import Parameters, Text
from dj_resources.models import Message, Reply, Request, Sampling
from dj_resources.models.warn_once import WarnOnce

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

DEFAULT_PROMPT = """Rate a question and its answer, which were written about a passage.

Passage: {passage}

Question: {question}
Answer: {answer}

5 means that the question is clear by itself, and the passage shows the answer to be right.
3 means that the answer is partly right, or the question is vague.
1 means that the answer is wrong, or the passage does not give it.
Reply with "Score:" and one number from 1 to 5."""
COLUMN_OF_SLOT = {"{passage}": "_passage", "{question}": "query", "{answer}": "response"}
"""Maps each placeholder that a prompt may have to the column that fills it."""
SLOT = re.compile("|".join(map(re.escape, COLUMN_OF_SLOT)))
NUMBER = r"(\d+(?:\.\d+)?)(?: ?(?:/|out of) ?(\d+))?"
"""A score, and the top of its scale if that is given, as in "4/5" or "4 out of 5"."""
SCORE = re.compile(rf"(?:(?:score|rating)(?: is| of| ?\([^)]*\))?[\s:：=*\"'\[]*|\A[\s*\[]*){NUMBER}", re.IGNORECASE)
"""A number that follows "score" or "rating", or that opens the reply."""
FIRST_REPLIES = 20
"""How many replies are asked for before the rest. If none has a score, the run stops before it pays for more."""


class Judge(BatchFilter):
    """Keep QA pairs to which a language model gives `min_score` or more. A reply with no score drops the pair."""

    name = "judge"
    version = 2
    needs_pairs = True
    costly = True
    asks = ("model",)

    model: Text
    """The name of one of the recipe's `models`."""
    prompt: Text = DEFAULT_PROMPT
    """The prompt may use `{passage}`, `{question}` and `{answer}`, and any scale. The default asks for 1 to 5."""
    max_tokens: PositiveInt = 16
    """The most tokens in a reply. A model that thinks before it answers needs far more."""
    temperature: NonNegativeFloat = 0.0
    """The temperature to sample at. If the model refuses 0, as some reasoning models do, its own default is used."""
    parameters: Parameters = {}  # noqa: RUF012 (pydantic copies it)
    """More parameters for each request, as under `qa`."""
    min_score: float = 4
    """The lowest score to keep."""
    _ask: Callable[[Sequence[Request]], list[Reply]]
    _warn: WarnOnce
    _model_gives_scores: bool = False

    @field_validator("prompt")
    @classmethod
    def _check_shows_the_pair(cls, prompt: str) -> str:
        if "{question}" not in prompt and "{answer}" not in prompt:
            raise RecipeError("the model would not see the pair. Put {passage}, {question} and {answer} where they go.")
        return prompt

    @classmethod
    def thresholds(cls) -> set[str]:
        return {"min_score"}

    def prepare(self, supplies: Supplies) -> None:
        self._ask = supplies.asker("model")
        self._warn = WarnOnce()

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        requests = [self._build_request(row) for row in docs.frame.iter_rows(named=True)]
        if not self._model_gives_scores and len(requests) >= FIRST_REPLIES:
            self._require_a_score(self._ask(requests[:FIRST_REPLIES]))
            self._model_gives_scores = True
        replies = self._ask(requests)  # The first replies are stored, so they are not asked for twice.
        scores = [self._parse_score(reply) for reply in replies]
        for reply, score in zip(replies, scores, strict=True):
            if score is None:
                self._warn(f"judge drops the pairs that get no score from {self.model}. {_why_no_score(reply)}")
        return {"score": pl.Series(scores, dtype=pl.Float64)}

    def _require_a_score(self, replies: list[Reply]) -> None:
        if all(self._parse_score(reply) is None for reply in replies):
            raise RecipeError(
                f"none of {FIRST_REPLIES} replies has a score, so no more are asked for. Change the prompt, or"
                f" raise max_tokens. One {_describe(replies[0])}"
            )

    def _build_request(self, row: dict[str, str]) -> Request:
        text = SLOT.sub(lambda slot: row[COLUMN_OF_SLOT[slot[0]]], self.prompt)
        reply_opening = "Score:" if self.prompt == DEFAULT_PROMPT else ""
        # Replies are stored under the integer 0, and 0.0 would give their requests another key.
        sampling = Sampling(self.max_tokens, self.temperature or 0, parameters=self.parameters)
        return Request((Message("user", text),), sampling, reply_opening)

    def _parse_score(self, reply: Reply) -> float | None:
        """Return the last score in a reply, since a model may reason first, or None if it has no usable one."""
        if reply.refused:
            return None
        matches = SCORE.findall(reply.text_without_thinking)
        if not matches:
            return None
        number, top_of_scale = matches[-1]
        score = float(number)
        is_on_default_scale = 1 <= score <= 5 and top_of_scale in ("", "5")
        if self.prompt == DEFAULT_PROMPT and not is_on_default_scale:
            return None
        return score

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(score=(self.min_score, None))


def _why_no_score(reply: Reply) -> str:
    if reply.refused:
        return "The server refuses some requests."
    if reply.too_long:
        return "Some requests overflow its context. Give it a larger one, or lower passage_tokens."
    if reply.cut_off:
        return "Some replies are cut off first. Raise max_tokens."
    if reply.is_empty:
        return "Some replies are empty. See the server's log."
    return "Some replies have none, or one that is off the scale. Change the prompt or the model."


def _describe(reply: Reply) -> str:
    if reply.too_long and not reply.text:
        return "is missing, because the request overflows the model's context."
    if reply.cut_off and not reply.text:
        return "is empty, because the model spent all of max_tokens on thinking."
    return f"is {reply.text[:300]!r}"
