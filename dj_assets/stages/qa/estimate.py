"""Estimates the requests and tokens that it would take to have a model write questions and answers."""

from collections.abc import Iterable

from dj_assets.engine.replies import Usage, request_key
from dj_assets.engine.text_sample import SampledText
from dj_assets.stages.qa.generator import QaGenerator

TEMPLATE_TOKENS = 5
"""About how many tokens a chat template puts around each message."""


def estimate_usage(generator: QaGenerator, sample: Iterable[SampledText]) -> Usage:
    """Return the usage of the requests that have no stored reply, if every reply reaches its limit of tokens.

    Each text of the sample counts as many times as its weight says.
    """
    requests = 0.0
    prompt_tokens = 0.0
    completion_tokens = 0.0
    counted_keys = set()
    for text, weight in sample:
        for _, request, reply in generator.exchanges(text):
            if reply is not None or request_key(request) in counted_keys:
                continue
            counted_keys.add(request_key(request))
            content_tokens = sum(generator.token_counter.count(message.content) for message in request.messages)
            requests += weight
            prompt_tokens += weight * (content_tokens + TEMPLATE_TOKENS * len(request.messages))
            completion_tokens += weight * request.sampling.max_tokens
    return Usage(round(requests), round(prompt_tokens), round(completion_tokens))
