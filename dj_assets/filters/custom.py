"""A user's own rule: a subclass of one of ours, or a plain function of one text."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import PydanticUserError, create_model

from dj_assets.filters.base import BatchCleaner, BatchFilter, Rule, bounded
from dj_assets.importing import describe_failure, import_named
from dj_assets.settings import Mistake, quoted

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents


class _Function(Rule):
    function: ClassVar[Any]
    arguments: ClassVar[tuple[str, ...]]

    def _bounded(self) -> set[str]:
        return super()._bounded() - set(self.arguments)

    def _each(self, texts: pl.Series, kind: type) -> list[Any]:
        arguments, results = {name: getattr(self, name) for name in self.arguments}, []
        for text in texts:
            try:
                result = self.function(text, **arguments)
            except Exception as error:
                raise Mistake(f"on {text[:80]!r} it raised {describe_failure(error)}") from error
            result = result.item() if hasattr(result, "dtype") else result
            if not isinstance(result, kind):
                raise Mistake(f"on {text[:80]!r} it gave {result!r:.80}, which is not what its annotation says.")
            results.append(result)
        return results


class _Rewriter(_Function, BatchCleaner):
    def rewrite(self, texts: pl.Series) -> pl.Series:
        import polars as pl

        return pl.Series(self._each(texts, str), dtype=pl.String)


class _Test(_Function, BatchFilter):
    costly = True

    @classmethod
    def thresholds(cls) -> set[str]:
        return super().thresholds() - set(cls.arguments)

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        return {"value": pl.Series(map(float, self._each(docs.text, numbers.Real)), dtype=pl.Float64)}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(value=(1, None))


class _Measure(_Test):
    min_value: float | None = None
    max_value: float | None = None

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(value=(self.min_value, self.max_value))


BY_RESULT: dict[Any, type[_Function]] = {str: _Rewriter, bool: _Test, float: _Measure, int: _Measure}


def custom_rule(path: str, folder: Path) -> type[Rule]:
    """Its version is the hash of its source."""
    found, digest = import_named(path, folder)
    if inspect.isfunction(inspect.unwrap(found)):
        rule = _from_function(found)
    elif isinstance(found, type) and issubclass(found, BatchCleaner | BatchFilter):
        if inspect.isabstract(found):
            raise Mistake(f"{found.__name__} has no method {quoted(sorted(found.__abstractmethods__))}. Add it.")
        rule = create_model(found.__name__, __base__=found)
    else:
        raise Mistake(f'"{path}" is not a function, or a subclass of Filter or Cleaner from dj_assets.filters.')
    rule.name, rule.version = path, f"{rule.version}-{digest}"
    # Stored fingerprints have a user's attribute names. Renaming one changes the source's hash in any case.
    rule.hashed_names = {field.alias: attribute for attribute, field in rule.model_fields.items() if field.alias}
    return rule


def _from_function(function: Callable[..., Any]) -> type[Rule]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        raise Mistake(f"the annotations of {function.__name__} cannot be read: {error}.") from None
    base = BY_RESULT.get(signature.return_annotation)
    if base is None or not signature.parameters:
        raise Mistake(
            f"say what {function.__name__} is. It takes the text, and its result is annotated -> str for a cleaner,"
            " -> bool for a filter, or -> float for a signal to hold within min_value and max_value."
        )
    fields: dict[str, Any] = {}
    for each in list(signature.parameters.values())[1:]:
        has_default = each.default is not each.empty
        guess = type(each.default) if has_default and each.default is not None else Any
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            fields[each.name] = (
                guess if each.annotation is each.empty else each.annotation,
                each.default if has_default else ...,
            )
    if taken := [name for name in fields if hasattr(base, name) or name in (*base.model_fields, *base.__class_vars__)]:
        raise Mistake(f'a rule has its own "{taken[0]}". Give this parameter of {function.__name__} another name.')
    try:
        rule: type[_Function] = create_model(function.__name__, __base__=base, **fields)
        rule.model_rebuild()
    except PydanticUserError:
        raise Mistake(f"a parameter of {function.__name__} has a type that a recipe cannot give.") from None
    rule.function, rule.arguments = staticmethod(function), tuple(fields)
    return rule
