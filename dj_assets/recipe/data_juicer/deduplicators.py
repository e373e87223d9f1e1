"""Adapts Data-Juicer's deduplicators."""

from dj_assets.recipe.data_juicer.adapter import Adapter, Operator
from dj_assets.recipe.data_juicer.media_filters import use_media
from dj_assets.settings import RecipeError, unknown_name_message

UNIT_OF_TOKENIZATION = {"space": "word", "character": "character", "punctuation": "clause"}
RAY_SETTINGS = (
    "actor_memory backend dedup_set_num max_pending_edge_buffer_task max_pending_filter_tasks memory_per_sample "
    "merge_batch_size minhash_batch_size num_edge_buffer_task_returns num_filter_task_returns redis_address "
    "task_memory union_find_parallel_num union_threshold"
)
"""These say how Ray spreads the work, and change no result."""


def _adapt_exact(operator: Operator) -> None:
    operator.drop(*RAY_SETTINGS.split())
    operator.settings["strip"] = "true"
    if operator.pop_flag("ignore_non_character"):
        operator.settings["ignore"] = r"[\s\d[:punct:]]"


def _adapt_ngram_settings(operator: Operator) -> None:
    tokenization = str(operator.settings.pop("tokenization", "space"))
    if tokenization not in UNIT_OF_TOKENIZATION:
        message = unknown_name_message("tokenization in dj-assets", tokenization, UNIT_OF_TOKENIZATION)
        raise RecipeError(message, "tokenization")
    operator.settings["unit"] = UNIT_OF_TOKENIZATION[tokenization]
    operator.rename("window_size", "ngram")
    operator.rename("ignore_pattern", "ignore")


def _adapt_minhash(operator: Operator) -> None:
    operator.drop(*RAY_SETTINGS.split())
    _adapt_ngram_settings(operator)
    operator.rename("num_bands", "bands")
    operator.rename("num_rows_per_band", "rows")
    operator.rename("jaccard_threshold", "threshold")
    operator.rename("num_permutations", "permutations")
    # Data-Juicer goes by the threshold unless it has both of the others.
    if "bands" in operator.settings and "rows" in operator.settings:
        operator.drop("threshold", "permutations")
    else:
        operator.drop("bands", "rows")
        operator.settings.setdefault("threshold", "0.7")


def _adapt_simhash(operator: Operator) -> None:
    _adapt_ngram_settings(operator)
    operator.rename("num_blocks", "blocks")
    operator.rename("hamming_distance", "distance")


def _adapt_images(operator: Operator) -> None:
    use_media(operator, "image")
    operator.drop("method", *RAY_SETTINGS.split())
    operator.warning = IMAGE_HASHES
    operator.settings["distance"] = "0"
    if operator.pop_flag("consider_text"):
        operator.settings["per"] = "text"


TEXT_HASHES = (
    "The hash functions differ and words lose their punctuation, so pairs near the threshold may go either way. Texts"
    " that are shorter than the window do not all match one another."
)
IMAGE_HASHES = "The perceptual hash is our own, whatever `method` is, so edited copies may go either way."

ADAPTERS = {
    "document_deduplicator": Adapter("exact", _adapt_exact),
    "document_minhash_deduplicator": Adapter("near", _adapt_minhash, difference=TEXT_HASHES),
    "document_simhash_deduplicator": Adapter("simhash", _adapt_simhash, difference=TEXT_HASHES),
    "image_deduplicator": Adapter("image", _adapt_images, difference=IMAGE_HASHES),
    "ray_bts_minhash_deduplicator": Adapter("near", _adapt_minhash, difference=TEXT_HASHES),
    "ray_document_deduplicator": Adapter("exact", _adapt_exact),
    "ray_image_deduplicator": Adapter("image", _adapt_images, difference=IMAGE_HASHES),
}
