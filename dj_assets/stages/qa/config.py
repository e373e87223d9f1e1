"""The settings of a dataset's `qa`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt

from dj_assets.settings import RecipeError, Settings
from dj_assets.values import Parameters, Share, Text


def _require_passage_placeholder(prompt: str) -> str:
    if "{text}" not in prompt:
        raise RecipeError("the model would not see the passage. Put {text} where it goes.")
    return prompt


class QaConfig(Settings):
    """These settings say how a language model is asked for pairs of a question and an answer about each document."""

    model: Text
    """This is the model to ask, by its name under `models`."""
    pairs: PositiveInt = 2
    """The model is asked for this many pairs about each passage, and no more than this many are kept."""
    passage_tokens: Annotated[int, Field(ge=32)] = 512
    """A document with more tokens than this is cut into passages of about equal length, between paragraphs or
    sentences. None of it is left out."""

    prompt: Annotated[str, AfterValidator(_require_passage_placeholder)] | None = None
    """This replaces the built-in prompt, which shows the model one example. `{text}` stands for the passage and
    `{pairs}` for the number of pairs. Other braces stay as they are."""
    system: Text | None = None
    """This is sent as a system message before the prompt."""
    format: Literal["json", "text"] | None = None
    """The model is asked to reply in this format. With `json`, a JSON schema is sent too, unless the server refuses
    schemas. The default is `json` for a server with the built-in prompt, and `text` otherwise."""

    max_tokens: PositiveInt | None = None
    """A reply has at most this many tokens. The default is 96 for each pair. Raise it for a model that thinks before
    it answers."""
    temperature: NonNegativeFloat = 0.0
    """The model samples at this temperature. At 0 it always takes the likeliest token."""
    seed: int | None = None
    """This seeds the sampling, at a temperature above 0."""
    parameters: Parameters = Field(default_factory=dict)
    """These are added to each request to a server as they are. A local model takes `top_k`, `top_p`, `min_p` and
    `repetition_penalty`."""

    min_yield: Share = 0.3
    """A run stops, and shows some replies, if less than this share of its first 20 replies has a usable pair. It also
    stops after 100 replies in a row without one. Set this to 0 to turn both off."""
