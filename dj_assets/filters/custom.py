"""Turns a user's code into a rule class, for a recipe that names it as `module:name`.

The code is either a subclass of one of the base classes, or a plain function of one text. A function's return
annotation says what kind of rule it is, and its other parameters become the rule's settings.

A rule is a cleaner, which rewrites texts, or a filter. A filter's `signals` measures each row, its `checks` decides by
those measurements, and its `thresholds` are the settings that only `checks` reads.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Union, get_args, get_origin

from pydantic import PydanticUserError, create_model

from dj_assets.filters.base import BatchCleaner, BatchFilter, Rule, bounded
from dj_assets.importing import import_object, public_name
from dj_assets.settings import RecipeError, quoted

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents


class FunctionRule(Rule):
    """The base of the rules that call a user's function on each text."""

    function: ClassVar[Any]
    arguments: ClassVar[tuple[str, ...]]
    """The settings that are passed to the function. They are not thresholds, even with a name like `min_x`."""

    def _lower_bound_names(self) -> set[str]:
        return super()._lower_bound_names() - set(self.arguments)


def bound_function(rule: FunctionRule) -> Callable[[str], Any]:
    """Return the user's function with the rule's settings filled in."""
    return partial(rule.function, **{name: getattr(rule, name) for name in rule.arguments})


class _FunctionCleaner(FunctionRule, BatchCleaner):
    """Replaces each text by the function's result."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        from dj_assets.user_code.text_functions import rewrite_each

        return rewrite_each(bound_function(self), texts.to_frame()).to_series()


class _PredicateFilter(FunctionRule, BatchFilter):
    """Keeps the rows for which the function returns true."""

    costly = True

    @classmethod
    def thresholds(cls) -> set[str]:
        return super().thresholds() - set(cls.arguments)

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.user_code.text_functions import measure_each

        return measure_each(bound_function(self), docs.text.to_frame()).to_dict()

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(value=(1, None))  # True is stored as 1.


class _ScoreFilter(_PredicateFilter):
    """Keeps the rows for which the function returns a number within bounds."""

    min_value: float | None = None
    max_value: float | None = None

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(value=(self.min_value, self.max_value))


BASE_BY_RETURN_TYPE: dict[Any, type[FunctionRule]] = {
    str: _FunctionCleaner,
    bool: _PredicateFilter,
    float: _ScoreFilter,
    int: _ScoreFilter,
}


def custom_rule(path: str, folder: Path) -> type[Rule]:
    """Import the function or class that `path` names as `module:name`, and return a new rule class for it.

    The module is looked for in `folder` first. The rule's version includes the hash of the user's source, so that its
    results are computed again after an edit.
    """
    imported, source_hash = import_object(path, folder)
    path = public_name(path)
    if inspect.isfunction(inspect.unwrap(imported)):
        rule = _rule_from_function(imported)
    elif isinstance(imported, type) and issubclass(imported, BatchCleaner | BatchFilter):
        rule = _rule_from_class(imported)
    else:
        raise RecipeError(f'"{path}" is not a function, or a subclass of Filter or Cleaner from dj_assets.filters.')
    rule.name = path
    rule.version = f"{rule.version}-{source_hash}"
    # A user's setting that has an alias is hashed under its attribute's name, as results already in the store expect.
    # Renaming the attribute changes the source's hash in any case.
    rule.hashed_names = {field.alias: attribute for attribute, field in rule.model_fields.items() if field.alias}
    return rule


def _rule_from_class(user_class: type[Rule]) -> type[Rule]:
    """Return a subclass, so that setting its name and version leaves the user's class as it is."""
    if inspect.isabstract(user_class):
        missing = quoted(sorted(user_class.__abstractmethods__))
        raise RecipeError(f"{user_class.__name__} has no method {missing}. Add it.")
    return create_model(user_class.__name__, __base__=user_class)


def _rule_from_function(function: Callable[..., Any]) -> type[Rule]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        raise RecipeError(f"the annotations of {function.__name__} cannot be read: {error}.") from None
    base = BASE_BY_RETURN_TYPE.get(signature.return_annotation)
    if base is None and function.__name__ == "<lambda>":
        raise RecipeError(
            "a lambda cannot be a rule, because a rule's result has to be annotated. Write it with def, as in"
            " def keep(text: str) -> bool."
        )
    if base is None or not signature.parameters:
        raise RecipeError(
            f"say what {function.__name__} is. It takes the text, and its result is annotated -> str for a cleaner,"
            " -> bool for a filter, or -> float for a signal to hold within min_value and max_value."
        )
    _require_text_parameter(function.__name__, next(iter(signature.parameters.values())))
    fields = _fields_from_parameters(signature)
    for name in fields:
        if hasattr(base, name) or name in base.model_fields or name in base.__class_vars__:
            raise RecipeError(f'a rule has its own "{name}". Give this parameter of {function.__name__} another name.')
    try:
        rule: type[FunctionRule] = create_model(function.__name__, __base__=base, **fields)
        rule.model_rebuild()
    except PydanticUserError:
        raise RecipeError(f"a parameter of {function.__name__} has a type that a recipe cannot give.") from None
    rule.function = staticmethod(function)
    rule.arguments = tuple(fields)
    return rule


def _require_text_parameter(function_name: str, parameter: inspect.Parameter) -> None:
    """Refuse a function that expects a row or a batch, since it might give wrong answers for a text without failing."""
    annotation = parameter.annotation
    is_union = get_origin(annotation) in (Union, UnionType)
    choices = [get_origin(choice) or choice for choice in (get_args(annotation) if is_union else [annotation])]
    if str in choices:
        return
    for choice in filter(inspect.isclass, choices):
        if issubclass(choice, Mapping) or choice.__name__ in ("Series", "DataFrame"):
            raise RecipeError(
                f'"{parameter.name}" of {function_name} is annotated as {choice.__name__}, and a rule is given one'
                " text. For a row or a batch, use it in an annotate step and filter on that field, or use a map step."
            )


def _fields_from_parameters(signature: inspect.Signature) -> dict[str, Any]:
    """Return the type and the default of each parameter after the text, as `create_model` takes them."""
    _text, *parameters = signature.parameters.values()
    fields = {}
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        is_required = parameter.default is parameter.empty
        fields[parameter.name] = (parameter_type(parameter), ... if is_required else parameter.default)
    return fields


def parameter_type(parameter: inspect.Parameter) -> Any:
    """Return a parameter's annotation, or else the type of its default."""
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if parameter.default is parameter.empty or parameter.default is None:
        return Any
    return type(parameter.default)
