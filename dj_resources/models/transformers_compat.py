"""Everything that depends on the layers inside a transformers cache, which are not a stable part of that library.

A model's cache holds what it has computed for the tokens so far. It has one layer for each layer of the model: keys
and values for attention, or a state of fixed size for a recurrent or convolutional layer.
"""

from typing import Any


def is_batchable(cache: Any) -> bool:
    """Return whether `BatchDecoder` can continue a left-padded batch from this cache, and remove rows from it.

    That takes the library's standard cache, so that it holds all of the model's state, with only the kinds of layer
    that are listed below. One of them must be an attention layer: the decoder passes a mask over the whole sequence at
    every step, and a purely recurrent model expects a mask over just the new tokens.
    """
    from transformers import cache_utils

    if type(cache) is not cache_utils.DynamicCache:
        return False
    attention_kinds = {
        cache_utils.DynamicLayer,
        cache_utils.DynamicSlidingWindowLayer,
        cache_utils.LinearAttentionAndFullAttentionLayer,
    }
    other_kinds = {cache_utils.LinearAttentionLayer, cache_utils.DummyLayer}
    kinds = {type(layer) for layer in cache.layers}
    return bool(kinds & attention_kinds) and kinds <= attention_kinds | other_kinds


def holds_every_token(cache: Any) -> bool:
    """Return whether each layer is plain keys and values for all tokens, with no sliding window or recurrent state."""
    from transformers import DynamicLayer

    return all(type(layer) is DynamicLayer for layer in cache.layers)


def reset_to_zeros(cache: Any, row_count: int, token_count: int) -> None:
    """Replace the contents of a cache that `holds_every_token` with zeros, for a batch of the given shape."""

    def zeros_like(states: Any) -> Any:
        _, head_count, _, head_size = states.shape
        return states.new_zeros(row_count, head_count, token_count, head_size)

    for layer in cache.layers:
        layer.keys = zeros_like(layer.keys)
        layer.values = zeros_like(layer.values)


def copy_into_row(prompt_cache: Any, batch_cache: Any, row: int) -> None:
    """Copy the cache of a single prompt into the end of one row of a batch's cache, leaving padding on the left."""
    token_count = prompt_cache.get_seq_length()
    for source, target in zip(prompt_cache.layers, batch_cache.layers, strict=True):
        target.keys[row, :, -token_count:] = source.keys[0]
        target.values[row, :, -token_count:] = source.values[0]
