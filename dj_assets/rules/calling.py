"""Calls a rule's `rewrite` or `signals`, through the pool of worker processes if the rule is written in Python."""

import polars as pl

from dj_assets.filters import Cleaner, Filter
from dj_assets.filters.python_cleaner import PythonCleaner
from dj_assets.importing import is_import_path
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.text.documents import Documents


def call_rewrite(cleaner: BoundRule, texts: pl.Series) -> pl.Series:
    rule = cleaner.as_cleaner
    if _may_be_users_python(cleaner):
        from dj_assets.rules.users_rules import rewrite_texts

        return rewrite_texts(cleaner, texts)
    if isinstance(rule, PythonCleaner) and not is_import_path(rule.name):
        return rule.rewrite_in(texts, cleaner.compute.processes)
    return rule.rewrite(texts)


def call_signals(bound_filter: BoundRule, docs: Documents) -> pl.DataFrame:
    if _may_be_users_python(bound_filter):
        from dj_assets.rules.users_rules import measure_documents

        return measure_documents(bound_filter, docs)
    return pl.DataFrame(dict(bound_filter.prepared_filter().signals(docs)))


def _may_be_users_python(bound_rule: BoundRule) -> bool:
    """Return False for a built-in rule, for one that runs or asks a model, and for a Polars expression."""
    rule = bound_rule.rule
    if not is_import_path(rule.name) or rule.models or rule.asks:
        return False
    return bool(rule.dj_processes) or not isinstance(rule, Cleaner | Filter)
