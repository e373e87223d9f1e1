"""Adapts the operators of Data-Juicer's that rewrite text without a model."""

from dj_assets.recipe.data_juicer.adapter import Adapter, Operator
from dj_assets.recipe.data_juicer.patterns import END_DIFFERENCE, has_end_anchor
from dj_assets.settings import RecipeError
from dj_assets.values import as_list

BULLETS = "◆●■►▼▲▴∆▻▷❖♡□"


def _without_raw_quotes(pattern: str) -> str:
    """Data-Juicer also takes a pattern that is written as a raw string of Python's."""
    is_quoted = isinstance(pattern, str) and pattern.startswith(("r'", 'r"')) and pattern.endswith(pattern[1])
    return pattern[2:-1] if is_quoted else pattern


def _adapt_replacement(operator: Operator) -> None:
    if any("\\" in str(replacement) for replacement in as_list(operator.settings.get("repl", ""))):
        raise RecipeError("dj-assets puts this in as it is, without escapes or groups. Remove the backslash.", "repl")
    if any(has_end_anchor(str(pattern)) for pattern in as_list(operator.settings.get("pattern", ""))):
        operator.warning = END_DIFFERENCE
    if "pattern" in operator.settings:
        operator.settings["pattern"] = _without_raw_quotes(operator.settings["pattern"])


def _adapt_replacements(operator: Operator) -> None:
    """Make a rule of each pattern."""
    _adapt_replacement(operator)
    patterns = list(map(_without_raw_quotes, as_list(operator.pop_required("pattern"))))
    repl = operator.settings.pop("repl", "")
    replacements = repl if isinstance(repl, list) else [repl] * len(patterns)
    if len(replacements) < len(patterns):
        raise RecipeError("this has fewer items than pattern. Give one for each, or one string for all.", "repl")
    first, *others = [{"pattern": each, "repl": replacements[index]} for index, each in enumerate(patterns)]
    for settings in others:
        operator.follow_with("filter", operator.name, operator.settings | settings)
    operator.settings |= first


def _adapt_characters(operator: Operator) -> None:
    characters = "".join(map(str, operator.settings.pop("chars_to_remove", BULLETS)))
    if not characters:
        raise RecipeError("this is empty, so the operator would do nothing. Remove that.", "chars_to_remove")
    escaped = [f"\\x{ord(character):02x}" if character.isascii() else character for character in characters]
    operator.original_keys["pattern"] = "chars_to_remove"
    operator.settings["pattern"] = f"[{''.join(escaped)}]"


def _adapt_punctuation(operator: Operator) -> None:
    operator.settings["also"] = {"１": '"'}  # This is a slip in Data-Juicer's table, but its users' results have it.


def _adapt_comments(operator: Operator) -> None:
    operator.drop("doc_type")  # Data-Juicer removes LaTeX's comments whatever this says.
    operator.settings["with_previous_character"] = "true"


def _adapt_substrings(operator: Operator) -> None:
    operator.require_flag("tokenization", False)
    operator.drop("lang")


def _adapt_chunks(operator: Operator) -> None:
    operator.kind = "map"
    operator.warning = CHUNK_DIFFERENCE
    if "max_len" not in operator.settings:
        raise RecipeError("dj-assets cuts by size, and not at every split_pattern. Add max_len.")
    operator.rename("max_len", "max_tokens" if "tokenizer" in operator.settings else "max_chars")
    operator.rename("overlap_len", "overlap")
    operator.drop("split_pattern", "trust_remote_code")


CHUNK_DIFFERENCE = "A chunk ends between paragraphs, or else lines, sentences or words, whatever `split_pattern` is."

ADAPTERS = {
    "clean_copyright_mapper": Adapter("clean_copyright"),
    "clean_email_mapper": Adapter("clean_email", _adapt_replacement),
    "clean_html_mapper": Adapter("clean_html"),
    "clean_ip_mapper": Adapter("clean_ip", _adapt_replacement),
    "clean_links_mapper": Adapter("clean_links", _adapt_replacement),
    "expand_macro_mapper": Adapter("expand_latex_macros"),
    "fix_unicode_mapper": Adapter("fix_unicode"),
    "punctuation_normalization_mapper": Adapter("punctuation_normalization", _adapt_punctuation),
    "remove_bibliography_mapper": Adapter("remove_latex_bibliography"),
    "remove_comments_mapper": Adapter("remove_latex_comments", _adapt_comments),
    "remove_header_mapper": Adapter("remove_latex_header"),
    "remove_long_words_mapper": Adapter("remove_long_words"),
    "remove_specific_chars_mapper": Adapter("replace", _adapt_characters),
    "remove_words_with_incorrect_substrings_mapper": Adapter("remove_words_with_substrings", _adapt_substrings),
    "replace_content_mapper": Adapter("replace", _adapt_replacements),
    "text_chunk_mapper": Adapter("chunk", _adapt_chunks, difference=CHUNK_DIFFERENCE),
    "whitespace_normalization_mapper": Adapter("whitespace_normalization"),
}
