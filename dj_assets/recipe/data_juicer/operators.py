"""Translates one Data-Juicer operator, an item of its `process` list, into a native rule, dedup method or `qa` section.

An operator starts out with its own settings, and its name less the last word: `words_num_filter` becomes `words_num`.
Its function in `ADAPTERS` then changes whatever differs between the two tools. Values are still strings here, as the
recipe's parser leaves them.

"Native" means in the form of a dj-assets recipe.
"""

import glob
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from dj_assets.recipe.resource_settings import SETTINGS_BY_MODEL_KIND
from dj_assets.settings import RecipeError, unknown_name_message

SCHEDULING_SETTINGS = (
    *("accelerator", "auto_op_parallelism", "batch_size", "cpu_required", "gpu_required", "mem_required", "memory"),
    *("num_cpus", "num_gpus", "num_proc", "skip_op_error", "turbo", "work_dir"),
)
"""Any operator may have these. They change no result, and are ignored."""
FIXED_FLAGS = {"reversed_range": False, "min_closed_interval": True, "max_closed_interval": True}
"""Flags that any Data-Juicer filter may have, each with the only value that is supported."""
UNIT_OF_TOKENIZATION = {"space": "word", "character": "character", "punctuation": "clause"}
INFINITIES = (".inf", "+.inf", "-.inf")
SAMPLING_SETTINGS = {
    "max_new_tokens": "max_tokens",
    "max_tokens": "max_tokens",
    "seed": "seed",
    "temperature": "temperature",
}
"""The keys of `sampling_params` that are settings of `qa` itself, each with its name there."""
DEFAULT_QA_MODEL = "alibaba-pai/pai-qwen1_5-7b-doc2qa"
DEFAULT_LIST_FOLDER = "~/.cache/data_juicer/assets"
"""Where Data-Juicer keeps the word lists that it has downloaded."""
SUGGESTION_SIMILARITY = 0.88
"""This is high because many of the operators that are not supported differ from a supported one by only a word."""


@dataclass
class Operator:
    """An operator on its way to its native form. A setting that is left alone means the same in both tools."""

    name: str
    settings: dict[str, Any]
    stage: str
    """The key of a dataset under which it goes: `filter`, `dedup` or `qa`."""
    original_keys: dict[str, str] = field(default_factory=dict)
    """Data-Juicer's key for each setting that was renamed, so that an error can point at it."""
    warning: str | None = None
    """What to tell the user, if results will differ from Data-Juicer's."""
    model: dict[str, Any] = field(default_factory=dict)
    """For `qa`, the settings of the language model that it asks."""

    def pop_flag(self, key: str, default: bool = False) -> bool:
        """Remove a boolean setting, and return its value."""
        value = str(self.settings.pop(key, default)).lower()
        if value not in ("true", "false", "yes", "no", "on", "off"):
            raise RecipeError(f'found "{value}". Write true or false.', key)
        return value in ("true", "yes", "on")

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.settings.pop(key, None)

    def rename(self, original_key: str, native_key: str) -> None:
        self.original_keys[native_key] = original_key
        if original_key in self.settings:
            self.settings[native_key] = self.settings.pop(original_key)


def translate_operator(name: str, settings: dict[str, Any], text_field: str) -> Operator:
    """Return the native form of an operator. `text_field` is the field that the recipe reads its text from."""
    if name not in ADAPTERS:
        raise RecipeError(f'dj-assets has no operator "{name}". {_advice_for_unknown(name)}')
    operator = Operator(
        name=name.rpartition("_")[0],
        settings={key: _native_value(key, value) for key, value in settings.items() if _has_effect(key, value)},
        stage="dedup" if name.endswith("_deduplicator") else "filter",
    )
    if operator.settings.pop("text_key", text_field) != text_field:
        raise RecipeError(f'every operator works on "{text_field}" here. Remove it, or change text_keys.', "text_key")
    for key, supported in FIXED_FLAGS.items():
        if operator.pop_flag(key, supported) != supported:
            raise RecipeError(f"dj-assets has this only as {str(supported).lower()}. Remove it.", key)
    ADAPTERS[name](operator)
    return operator


def _advice_for_unknown(name: str) -> str:
    similar = get_close_matches(name, ADAPTERS, n=1, cutoff=SUGGESTION_SIMILARITY)
    if similar:
        return f'Did you mean "{similar[0]}"?'
    return "Remove it, or convert the rest and add a rule of your own."


def _has_effect(key: str, value: Any) -> bool:
    return value is not None and key not in SCHEDULING_SETTINGS and str(value).lower() not in INFINITIES


def _native_value(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if key.endswith("pattern"):
        # In Python's syntax `\<` and `\>` are the brackets themselves, and in Rust's they are word boundaries.
        return re.sub(r"\\(.)", lambda match: match[1] if match[1] in "<>" else match[0], value)
    if re.fullmatch(r"\d+(\.0*)?e\+?\d+", value):  # A setting that is an integer would refuse `1e5`.
        return f"{float(value):.0f}"
    return value


def _adapt_nothing(operator: Operator) -> None:
    """Leave an operator as it is, because its settings are the same in both tools."""


def _adapt_replacement(operator: Operator) -> None:
    if "\\" in str(operator.settings.get("repl")):
        raise RecipeError("dj-assets puts this in as it is, without escapes or groups. Remove the backslash.", "repl")
    pattern = operator.settings.get("pattern")
    # Data-Juicer also takes a pattern that is written as a raw string of Python's.
    if isinstance(pattern, str) and pattern.startswith(("r'", 'r"')) and pattern.endswith(pattern[1]):
        operator.settings["pattern"] = pattern[2:-1]


def _adapt_punctuation(operator: Operator) -> None:
    operator.settings["also"] = {"１": '"'}  # This is a slip in Data-Juicer's table, but its users' results have it.


def _adapt_alphanumeric(operator: Operator) -> None:
    if operator.pop_flag("tokenization"):
        raise RecipeError("dj-assets counts characters here, not tokens. Set it to false, and adjust.", "tokenization")


def _adapt_word_splitting(operator: Operator) -> None:
    uses_tokenizer = operator.pop_flag("tokenization")
    joins_tokens = operator.pop_flag("use_words_aug")
    if uses_tokenizer or joins_tokens:
        operator.warning = "words are cut by script, not by SentencePiece, so counts differ. Check the thresholds."
    else:
        operator.settings["split"] = "spaces"
    operator.drop("words_aug_group_sizes", "words_aug_join_char")


def _adapt_word_filter(operator: Operator) -> None:
    _adapt_word_splitting(operator)
    operator.drop("lang")  # It only chooses Data-Juicer's tokenizer.


def _adapt_word_list(operator: Operator) -> None:
    _adapt_word_splitting(operator)
    folder_key = f"{operator.name}_dir"
    if folder_key not in operator.settings and not os.path.isdir(os.path.expanduser(DEFAULT_LIST_FOLDER)):
        raise RecipeError(f"dj-assets downloads no word list. Set {folder_key} to a folder with {operator.name}.json.")
    folder = str(operator.settings.pop(folder_key, DEFAULT_LIST_FOLDER))
    operator.settings["file"] = f"{glob.escape(folder)}/*{operator.name}*.json"
    operator.original_keys["file"] = folder_key
    operator.settings.setdefault("lang", "en")


def _adapt_language(operator: Operator) -> None:
    operator.warning = "the score is py3langid's, not fastText's. Check min_score."
    if not operator.settings.get("lang"):
        operator.drop("lang")


def _adapt_perplexity(operator: Operator) -> None:
    operator.drop("lang")
    operator.settings.setdefault("max_ppl", "1500")
    operator.warning = (
        "its bounds were set for KenLM, and the scales differ: a torch model scores here, by default GPT-2, which"
        " knows English. Choose the bounds again."
    )


def _adapt_exact_dedup(operator: Operator) -> None:
    operator.name = "exact"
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
    operator.name = "near"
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
    operator.name = "simhash"
    _adapt_ngram_settings(operator)
    operator.rename("num_blocks", "blocks")
    operator.rename("hamming_distance", "distance")


def _adapt_qa(operator: Operator) -> None:
    operator.name = "qa"
    operator.stage = "qa"
    settings = operator.settings
    if "url" in settings:
        operator.model = {key: settings.pop(key) for key in sorted(SETTINGS_BY_MODEL_KIND["served"]) if key in settings}
    else:
        operator.model = {"local": settings.pop("hf_model", DEFAULT_QA_MODEL)}
    if "doc2qa" in str(operator.model).lower():  # That model was trained to be given the bare text.
        settings["prompt"] = "{text}"
        settings["max_tokens"] = "1024"
        settings.setdefault("max_num", "10")
    if operator.pop_flag("enable_vllm"):
        operator.warning = "the model runs on torch here. To use vLLM, serve it, and give model and url."
    if settings.pop("output_pattern", None):
        raise RecipeError("dj-assets reads the usual forms of reply by itself. Remove it.", "output_pattern")
    operator.drop("hf_model", "model_params")
    operator.rename("max_num", "pairs")
    operator.rename("sampling_params", "parameters")
    _lift_sampling_settings(operator)


def _lift_sampling_settings(operator: Operator) -> None:
    """Move out of `parameters` whatever `qa` has a setting for."""
    parameters = operator.settings.get("parameters")
    if not isinstance(parameters, dict):
        return
    if str(parameters.pop("do_sample", "")).lower() == "true":
        parameters.setdefault("temperature", "1")
    for original_key, native_key in SAMPLING_SETTINGS.items():
        if original_key in parameters:
            operator.settings[native_key] = parameters.pop(original_key)
            operator.original_keys[native_key] = "sampling_params"
    if not parameters:
        operator.drop("parameters")


ADAPTERS: dict[str, Callable[[Operator], None]] = {
    "fix_unicode_mapper": _adapt_nothing,
    "punctuation_normalization_mapper": _adapt_punctuation,
    "whitespace_normalization_mapper": _adapt_nothing,
    "clean_email_mapper": _adapt_replacement,
    "clean_links_mapper": _adapt_replacement,
    "generate_qa_from_text_mapper": _adapt_qa,
    "language_id_score_filter": _adapt_language,
    "alphanumeric_filter": _adapt_alphanumeric,
    "character_repetition_filter": _adapt_nothing,
    "word_repetition_filter": _adapt_word_filter,
    "words_num_filter": _adapt_word_filter,
    "text_length_filter": _adapt_nothing,
    "average_line_length_filter": _adapt_nothing,
    "maximum_line_length_filter": _adapt_nothing,
    "special_characters_filter": _adapt_nothing,
    "flagged_words_filter": _adapt_word_list,
    "stopwords_filter": _adapt_word_list,
    "perplexity_filter": _adapt_perplexity,
    "document_deduplicator": _adapt_exact_dedup,
    "document_minhash_deduplicator": _adapt_minhash,
    "document_simhash_deduplicator": _adapt_simhash,
}
