"""Runs a user's rule through the pool of worker processes.

A function is given one text at a time, so its texts are cut into slices. A class is given the same batches wherever it
runs, because the types of its signals may depend on the rows that it sees together.
"""

import polars as pl

from dj_assets.code_hashing.state import processes_choice
from dj_assets.filters import Rule
from dj_assets.filters.custom import FunctionRule, bound_function
from dj_assets.importing import describe_failure, module_sources
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.class_calls import measure_batch, rewrite_batch
from dj_assets.settings import RecipeError
from dj_assets.text.documents import Documents
from dj_assets.user_code.portable import Apply, UserCode
from dj_assets.user_code.text_functions import TextFailure, measure_each, rewrite_each


def rewrite_texts(cleaner: BoundRule, texts: pl.Series) -> pl.Series:
    if isinstance(cleaner.rule, FunctionRule):
        return _call_function(cleaner, cleaner.rule, rewrite_each, texts).to_series()
    return _call_class(cleaner, cleaner.rule, rewrite_batch, texts.to_frame()).to_series()


def measure_documents(bound_filter: BoundRule, docs: Documents) -> pl.DataFrame:
    if isinstance(bound_filter.rule, FunctionRule):
        return _call_function(bound_filter, bound_filter.rule, measure_each, docs.text)
    rule = bound_filter.prepared_filter()
    if type(docs) is not Documents:  # A table's fields are not in its frame.
        return pl.DataFrame(dict(rule.signals(docs)))
    return _call_class(bound_filter, rule, measure_batch, docs.frame)


def _call_function(bound_rule: BoundRule, rule: FunctionRule, apply: Apply, texts: pl.Series) -> pl.DataFrame:
    def make_code() -> UserCode:
        function = bound_function(rule)

        def call_here(text: str) -> object:
            bound_rule.compute.stop_if_cancelled()
            return function(text)

        return UserCode(apply, function, module_sources(rule.name), processes_choice(function), call_here)

    code = bound_rule.memoize_for_step(apply.__name__, make_code)
    try:
        return bound_rule.compute.processes.call_on_rows(code, texts.to_frame(), name=rule.name)
    except TextFailure as failure:
        cause = failure.__cause__
        if cause is not None:
            raise RecipeError(f"{failure} it raised {describe_failure(cause)}") from cause
        raise RecipeError(f"{failure} it gave {failure.result!r:.80}, which is not what its annotation says.") from None


def _call_class(bound_rule: BoundRule, rule: Rule, apply: Apply, frame: pl.DataFrame) -> pl.DataFrame:
    code = bound_rule.memoize_for_step(
        apply.__name__, lambda: UserCode(apply, rule, module_sources(rule.name), rule.dj_processes)
    )
    (result,) = bound_rule.compute.processes.map(code, [frame], name=rule.name)
    return result
