"""How questions and answers are asked for."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt

from dj_assets.settings import Mistake, Settings
from dj_assets.values import Parameters, Share, Text


def _has_passage(prompt: str) -> str:
    if "{text}" not in prompt:
        raise Mistake("the model would not see the passage. Put {text} where it goes.")
    return prompt


class QaConfig(Settings):
    """How a model is asked for questions and answers."""

    model: Text
    """A name under `models`."""
    pairs: PositiveInt = 2
    """Pairs to ask for, and the most to keep, for each passage."""
    passage_tokens: Annotated[int, Field(ge=32)] = 512
    """A longer document is cut into even parts at paragraphs or sentences. None of it is left out."""

    prompt: Annotated[str, AfterValidator(_has_passage)] | None = None
    """In place of ours, which has one example. `{text}` is the passage and `{pairs}` the number; other braces stay as
    they are."""
    system: Text | None = None
    """A system message."""
    format: Literal["json", "text"] | None = None
    """`json` sends a JSON schema too, until the server refuses it. It is the default for a server with our prompt."""

    max_tokens: PositiveInt | None = None
    """The limit of a reply: without it, 96 a pair. Raise it for a model that thinks."""
    temperature: NonNegativeFloat = 0.0
    """0 always takes the likeliest token."""
    seed: int | None = None
    """For sampling at a temperature above 0."""
    parameters: Parameters = Field(default_factory=dict)
    """Put in a server's request as they are. A local model takes `top_k`, `top_p`, `min_p` and `repetition_penalty`."""

    min_yield: Share = 0.3
    """If a smaller share of a run's first 20 replies has a usable pair, it stops and shows some. Unless this is 0, so
    it does after 100 in a row without one."""
