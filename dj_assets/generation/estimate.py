"""Estimates the requests and tokens that a step would spend on a language model."""

from collections.abc import Iterable
from typing import Any

from dj_assets.engine.replies import Usage, request_key
from dj_assets.engine.row_sample import SampledRows
from dj_assets.generation.generator import Generator
from dj_assets.generation.token_counter import TokenCounter

TEMPLATE_TOKENS = 5
"""About how many tokens a chat template puts around each message."""
IMAGE_TOKENS = 1000
"""About how many tokens an image becomes. Models differ by a factor of ten."""


def estimate_usage(generator: Generator[Any], token_counter: TokenCounter, sample: Iterable[SampledRows]) -> Usage:
    """Return the usage of the requests that have no stored reply, if every reply reaches its limit of tokens.

    Each row of the sample counts as many times as its weight says.
    """
    requests = 0.0
    prompt_tokens = 0.0
    completion_tokens = 0.0
    counted_keys = set()
    for rows, weight, is_input in sample:
        exchanges = generator.first_exchanges(rows) if is_input else generator.likely_exchanges(rows)
        for exchange in generator.latest(exchanges):
            request = exchange.request
            if exchange.reply is not None or request_key(request) in counted_keys:
                continue
            counted_keys.add(request_key(request))
            content_tokens = sum(token_counter.count(message.content) for message in request.messages)
            content_tokens += IMAGE_TOKENS * sum(map(len, request.images.values()))
            requests += weight
            prompt_tokens += weight * (content_tokens + TEMPLATE_TOKENS * len(request.messages))
            completion_tokens += weight * request.sampling.max_tokens
    return Usage(round(requests), round(prompt_tokens), round(completion_tokens))
