"""Data-Juicer's operators, each as a function that gives the name of ours, and adjusts the settings."""

import glob
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from dj_assets.recipe.machine import KINDS_OF_MODEL
from dj_assets.settings import Mistake, unknown_name_message

SCHEDULING = (
    *("accelerator", "auto_op_parallelism", "batch_size", "cpu_required", "gpu_required", "mem_required", "memory"),
    *("num_cpus", "num_gpus", "num_proc", "skip_op_error", "turbo", "work_dir"),
)
ONLY = {"reversed_range": False, "min_closed_interval": True, "max_closed_interval": True}
"""Settings of every filter that we have with one value alone."""
UNITS = {"space": "word", "character": "character", "punctuation": "clause"}
UNBOUNDED = (".inf", "+.inf", "-.inf")
DOC2QA = "alibaba-pai/pai-qwen1_5-7b-doc2qa"
LISTS = "~/.cache/data_juicer/assets"


@dataclass
class Operator:
    """Settings that are left as they are have the same name and meaning in both tools."""

    name: str
    settings: dict[str, Any]
    origins: dict[str, str] = field(default_factory=dict)
    """Their name for each setting that was renamed."""
    note: str | None = None
    stage: str = "filter"
    model: dict[str, Any] = field(default_factory=dict)
    """The settings of the language model that it asks."""

    def flag(self, key: str, default: bool = False) -> bool:
        value = str(self.settings.pop(key, default)).lower()
        if value not in ("true", "false", "yes", "no", "on", "off"):
            raise Mistake(f'found "{value}". Write true or false.', key)
        return value in ("true", "yes", "on")

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.settings.pop(key, None)

    def rename(self, **ours: str) -> None:
        for name, theirs in ours.items():
            self.origins[name] = theirs
            if theirs in self.settings:
                self.settings[name] = self.settings.pop(theirs)


def translate(name: str, settings: dict[str, Any], text: str) -> Operator:
    if name not in ADJUSTMENTS:
        close = get_close_matches(name, ADJUSTMENTS, n=1, cutoff=0.88)  # Many of its other operators differ by a word.
        advice = (
            f'Did you mean "{close[0]}"?' if close else "Remove it, or convert the rest and add a rule of your own."
        )
        raise Mistake(f'dj-assets has no operator "{name}". {advice}')
    given = {key: value for key, value in settings.items() if value is not None and key not in SCHEDULING}
    given = {key: _plain(key, value) for key, value in given.items() if str(value).lower() not in UNBOUNDED}
    operator = Operator(name.rpartition("_")[0], given, stage="dedup" if name.endswith("_deduplicator") else "filter")
    if given.pop("text_key", text) != text:
        raise Mistake(f'every operator works on "{text}" here. Remove it, or change text_keys.', "text_key")
    for key, only in ONLY.items():
        if operator.flag(key, only) != only:
            raise Mistake(f"dj-assets has this only as {str(only).lower()}. Remove it.", key)
    ADJUSTMENTS[name](operator)
    return operator


def _plain(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if key.endswith("pattern"):  # In Rust's syntax these two escapes are word boundaries.
        return re.sub(r"\\(.)", lambda match: match[1] if match[1] in "<>" else match[0], value)
    return f"{float(value):.0f}" if re.fullmatch(r"\d+(\.0*)?e\+?\d+", value) else value


def _same(operator: Operator) -> None:
    pass


def _replacing(operator: Operator) -> None:
    if "\\" in str(operator.settings.get("repl")):
        raise Mistake("dj-assets puts this in as it is, without escapes or groups. Remove the backslash.", "repl")
    pattern = operator.settings.get("pattern")
    if isinstance(pattern, str) and pattern[:2] + pattern[-1:] in ("r''", 'r""'):
        operator.settings["pattern"] = pattern[2:-1]


def _punctuation(operator: Operator) -> None:
    operator.settings["also"] = {"１": '"'}  # A slip in its table, which its users' results have in them.


def _alphanumeric(operator: Operator) -> None:
    if operator.flag("tokenization"):
        raise Mistake("dj-assets counts characters here, not tokens. Set it to false, and adjust.", "tokenization")


def _words(operator: Operator, keeps_lang: bool = False) -> None:
    if operator.flag("tokenization") | operator.flag("use_words_aug"):
        operator.note = "words are cut by script, not by SentencePiece, so counts differ. Check the thresholds."
    else:
        operator.settings["split"] = "spaces"
    operator.drop("words_aug_group_sizes", "words_aug_join_char", *([] if keeps_lang else ["lang"]))


def _listed(operator: Operator) -> None:
    _words(operator, keeps_lang=True)
    key = operator.origins["file"] = f"{operator.name}_dir"
    if key not in operator.settings and not os.path.isdir(os.path.expanduser(LISTS)):
        raise Mistake(f"dj-assets downloads no word list. Set {key} to a folder with {operator.name}.json.")
    operator.settings["file"] = f"{glob.escape(str(operator.settings.pop(key, LISTS)))}/*{operator.name}*.json"
    operator.settings.setdefault("lang", "en")


def _language(operator: Operator) -> None:
    operator.note = "the score is py3langid's, not fastText's. Check min_score."
    if not operator.settings.get("lang"):
        operator.drop("lang")


def _perplexity(operator: Operator) -> None:
    operator.drop("lang")
    operator.settings.setdefault("max_ppl", "1500")
    operator.note = (
        "its bounds were set for KenLM, and the scales differ: a torch model scores here, by default GPT-2, which"
        " knows English. Choose the bounds again."
    )


def _exact(operator: Operator) -> None:
    operator.name, operator.settings["strip"] = "exact", "true"
    if operator.flag("ignore_non_character"):
        operator.settings["ignore"] = r"[\s\d[:punct:]]"


def _by_grams(operator: Operator) -> None:
    unit = str(operator.settings.pop("tokenization", "space"))
    if unit not in UNITS:
        raise Mistake(unknown_name_message("tokenization in dj-assets", unit, UNITS), "tokenization")
    operator.settings["unit"] = UNITS[unit]
    operator.rename(ngram="window_size", ignore="ignore_pattern")


def _minhash(operator: Operator) -> None:
    operator.name = "near"
    _by_grams(operator)
    operator.rename(bands="num_bands", rows="num_rows_per_band")
    operator.rename(threshold="jaccard_threshold", permutations="num_permutations")
    if {"bands", "rows"} <= operator.settings.keys():
        operator.drop("threshold", "permutations")
    else:
        operator.drop("bands", "rows")
        operator.settings.setdefault("threshold", "0.7")


def _simhash(operator: Operator) -> None:
    operator.name = "simhash"
    _by_grams(operator)
    operator.rename(blocks="num_blocks", distance="hamming_distance")


def _qa(operator: Operator) -> None:
    operator.name = operator.stage = "qa"
    settings = operator.settings
    if "url" in settings:
        operator.model = {key: settings.pop(key) for key in sorted(KINDS_OF_MODEL["served"]) if key in settings}
    else:
        operator.model = {"local": settings.pop("hf_model", DOC2QA)}
    if "doc2qa" in str(operator.model).lower():  # It was trained to be given the bare text.
        settings |= {"prompt": "{text}", "max_tokens": "1024", "max_num": settings.get("max_num", "10")}
    if operator.flag("enable_vllm"):
        operator.note = "the model runs on torch here. To use vLLM, serve it, and give model and url."
    if settings.pop("output_pattern", None):
        raise Mistake("dj-assets reads the usual forms of reply by itself. Remove it.", "output_pattern")
    operator.drop("hf_model", "model_params")
    operator.rename(pairs="max_num", parameters="sampling_params")
    if isinstance(sampling := settings.get("parameters"), dict):
        if str(sampling.pop("do_sample", "")).lower() == "true":
            sampling.setdefault("temperature", "1")
        for theirs in sorted(sampling.keys() & {"temperature", "seed", "max_tokens", "max_new_tokens"}):
            ours = theirs.replace("_new", "")
            settings[ours], operator.origins[ours] = sampling.pop(theirs), "sampling_params"
        if not sampling:
            operator.drop("parameters")


ADJUSTMENTS: dict[str, Callable[[Operator], None]] = {
    "fix_unicode_mapper": _same,
    "punctuation_normalization_mapper": _punctuation,
    "whitespace_normalization_mapper": _same,
    "clean_email_mapper": _replacing,
    "clean_links_mapper": _replacing,
    "generate_qa_from_text_mapper": _qa,
    "language_id_score_filter": _language,
    "alphanumeric_filter": _alphanumeric,
    "character_repetition_filter": _same,
    "word_repetition_filter": _words,
    "words_num_filter": _words,
    "text_length_filter": _same,
    "average_line_length_filter": _same,
    "maximum_line_length_filter": _same,
    "special_characters_filter": _same,
    "flagged_words_filter": _listed,
    "stopwords_filter": _listed,
    "perplexity_filter": _perplexity,
    "document_deduplicator": _exact,
    "document_minhash_deduplicator": _minhash,
    "document_simhash_deduplicator": _simhash,
}
