"""Adapts the operators of Data-Juicer's that keep or drop a row by its text or its fields."""

import glob
import os
import sys

from dj_assets.filters import RULES
from dj_assets.filters.model_files import ModelFileFilter, is_missing
from dj_assets.filters.models import Perplexity
from dj_assets.filters.published_files import FASTTEXT_MODEL, published_model
from dj_assets.recipe.data_juicer.adapter import WORKING_PREFIX, Adapter, Operator, Statistic

DEFAULT_TOKENIZER = "EleutherAI/pythia-6.9b-deduped"
"""Every Pythia model has this tokenizer, and so does the native default."""


def _use_models(operator: Operator, **names: str) -> bool:
    """Name the models that Data-Juicer runs. If they cannot run, warn of the substitute and return False."""
    if any(map(is_missing, names)):
        advice = "For Data-Juicer's models, install dj-assets with its [data-juicer] extra."
    elif not all(map(published_model, names.values())):
        advice = "Data-Juicer has no model for this lang. Write a code such as en or zh."
    else:
        operator.settings |= names
        return True
    rule = RULES[operator.name]
    assert issubclass(rule, ModelFileFilter)
    operator.warning = f"{rule.substitute} {advice}"
    return False


def _adapt_alphanumeric(operator: Operator) -> None:
    if operator.pop_flag("tokenization"):
        operator.name = "letters_per_token"
        operator.measures("alpha_token_ratio")
    else:
        operator.measures("alnum_ratio")


def _adapt_token_count(operator: Operator) -> None:
    if operator.settings.get("hf_tokenizer") == DEFAULT_TOKENIZER:
        operator.drop("hf_tokenizer")
    operator.rename("hf_tokenizer", "tokenizer")


def _adapt_word_splitting(operator: Operator) -> None:
    if operator.pop_flag("tokenization"):
        _use_models(operator, sentencepiece=f"{operator.settings.get('lang', 'en')}.sp.model")
    else:
        operator.settings["split"] = "spaces"

    if operator.pop_flag("use_words_aug") and not operator.warning:
        operator.rename("words_aug_group_sizes", "groups", default=["2"])
        operator.rename("words_aug_join_char", "group_separator")
    operator.drop("words_aug_group_sizes", "words_aug_join_char")


def _adapt_word_filter(operator: Operator) -> None:
    _adapt_word_splitting(operator)
    operator.drop("lang")  # It only chooses the tokenizer.


def _adapt_word_list(operator: Operator) -> None:
    _adapt_word_splitting(operator)
    operator.settings.setdefault("lang", "en")
    folder_key = f"{operator.name}_dir"
    if folder_key not in operator.settings:
        return
    folder = str(operator.settings.pop(folder_key))
    pattern = f"{glob.escape(folder)}/*{operator.name}*.json"
    if "://" in folder or glob.glob(os.path.join(operator.base, os.path.expanduser(pattern))):
        operator.settings["file"] = pattern
        operator.original_keys["file"] = folder_key
    else:
        cause = f"{folder} has no {operator.name}.json, so the published list is used."
        operator.warning = f"{cause} Also, {operator.warning}" if operator.warning else cause


def _adapt_language(operator: Operator) -> None:
    if _use_models(operator, fasttext=FASTTEXT_MODEL):
        operator.settings["lowercase"] = "true"
    if not operator.settings.get("lang"):
        operator.drop("lang")
    field = f"{WORKING_PREFIX}language"
    operator.statistics["lang"] = Statistic(f"{field}.language", operator.scorer())
    operator.statistics["lang_score"] = Statistic(f"{field}.score", operator.scorer())


def _adapt_perplexity(operator: Operator) -> None:
    language = operator.settings.pop("lang", "en")
    operator.settings.setdefault("max_ppl", "1500")
    if operator.settings.keys() & {"model", "revision", "tokens"}:  # These are ours, and ask for a torch model.
        operator.warning = Perplexity.substitute
    else:
        _use_models(operator, kenlm=f"{language}.arpa.bin", sentencepiece=f"{language}.sp.model")


def _adapt_model_perplexity(operator: Operator) -> None:
    operator.warning = MODEL_PERPLEXITY_DIFFERENCE
    operator.rename("hf_model", "model", default="Qwen/Qwen2.5-0.5B")
    operator.rename("min_score", "min_ppl", default="1")
    operator.rename("max_score", "max_ppl", default="100")
    operator.drop("model_params")


def adapt_field(operator: Operator, values_key: str = "target_value") -> None:
    operator.kind = "filter"
    operator.original_keys["name"] = "field_key"
    operator.settings["name"] = operator.native_field(operator.pop_required("field_key"))
    operator.rename(values_key, "one_of")


def _adapt_numeric_field(operator: Operator) -> None:
    adapt_field(operator)
    operator.settings.setdefault("min_value", str(-sys.maxsize))  # With a bound, a value has to be a number.


MODEL_PERPLEXITY_DIFFERENCE = "The model reads a text's first 512 tokens, and not all of them."

ADAPTERS = {
    "alphanumeric_filter": Adapter("alphanumeric", _adapt_alphanumeric),
    "average_line_length_filter": Adapter("average_line_length", statistic="avg_line_length"),
    "character_repetition_filter": Adapter("character_repetition", statistic="char_rep_ratio"),
    "flagged_words_filter": Adapter("flagged_words", _adapt_word_list, "flagged_words_ratio"),
    "language_id_score_filter": Adapter("language_id_score", _adapt_language),
    "llm_perplexity_filter": Adapter(
        "perplexity", _adapt_model_perplexity, "llm_perplexity", MODEL_PERPLEXITY_DIFFERENCE
    ),
    "maximum_line_length_filter": Adapter("maximum_line_length", statistic="max_line_length"),
    "perplexity_filter": Adapter("perplexity", _adapt_perplexity, "perplexity"),
    "special_characters_filter": Adapter("special_characters", statistic="special_char_ratio"),
    "specified_field_filter": Adapter(
        "field",
        adapt_field,
        difference="A list passes if any of its items is a `target_value`, and not only if all are.",
    ),
    "specified_numeric_field_filter": Adapter(
        "field", _adapt_numeric_field, difference="The number 0 passes if it is within the bounds."
    ),
    "stopwords_filter": Adapter("stopwords", _adapt_word_list, "stopwords_ratio"),
    "suffix_filter": Adapter("suffix"),
    "text_length_filter": Adapter("text_length", statistic="text_len"),
    "token_num_filter": Adapter("token_num", _adapt_token_count, "num_token"),
    "word_repetition_filter": Adapter("word_repetition", _adapt_word_filter, "word_rep_ratio"),
    "words_num_filter": Adapter("words_num", _adapt_word_filter, "num_words"),
}
