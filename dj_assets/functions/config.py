"""Turns a user's function or class into the settings of a step, and refuses one that could not be called.

The annotation of its first parameter says what it is called with. Its other parameters are its settings. A class is
created once with its settings, and is then called like a function.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt, PydanticUserError, create_model

from dj_assets.filters import Rule
from dj_assets.filters.custom import parameter_type
from dj_assets.importing import import_object
from dj_assets.recipe.named_settings import NamedSettings
from dj_assets.settings import RecipeError
from dj_assets.values import Freeform, Text

Input = Literal["text", "row", "texts", "frame"]
"""One row's text, a dictionary of one row, a Series of a batch's texts, or a DataFrame of a batch."""

INPUT_BY_ANNOTATION: dict[str, Input] = {
    "str": "text",
    "dict": "row",
    "Dict": "row",
    "Mapping": "row",
    "MutableMapping": "row",
    "Series": "texts",
    "DataFrame": "frame",
}
ANNOTATION_BY_INPUT = {"text": "str", "row": "dict", "texts": "pl.Series", "frame": "pl.DataFrame"}
BATCH_OF: dict[Input, Input] = {"text": "texts", "row": "frame"}
OTHER_CONTAINERS = ("list", "List", "Sequence", "Iterable", "Iterator", "LazyFrame", "RecordBatch", "Table", "ndarray")
DEFAULT_BATCH_SIZE = 1024
ARGUMENT_PREFIX = "argument_"
"""A parameter's attribute has this in front, so that a parameter may be called `name` or `version`."""


class UserFunction(NamedSettings):
    """The settings that a recipe gives one function or class."""

    target: ClassVar[Any]
    takes: ClassVar[Input]
    returns: ClassVar[str]
    """The name of the type that its result is annotated with, or "" if there is none."""
    uses_compute: ClassVar[bool]
    """Whether it is a class whose `__init__` takes the compute resource."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The parameters that the recipe sets. The others keep the defaults that the code has."""
        given = sorted(name for name in self.model_fields_set if name.startswith(ARGUMENT_PREFIX))
        return {name.removeprefix(ARGUMENT_PREFIX): getattr(self, name) for name in given}

    @property
    def takes_batches(self) -> bool:
        return self.takes in BATCH_OF.values()

    @property
    def rows_per_call(self) -> int:
        return getattr(self, "batch_size", DEFAULT_BATCH_SIZE)

    @property
    def aimed_field(self) -> str | None:
        """The field that it is given in place of the text, if any."""
        field = getattr(self, "field", "text")
        return None if field == "text" else field

    def identity(self) -> Any:
        """Return all that its results depend on besides the rows, as JSON."""
        return [self.name, self.version, self.takes, self.dump()]


def user_function(path: str, folder: Path, settings: Any, inputs: Collection[Input]) -> type[UserFunction]:
    """Import `module:name`, and return the class that validates `settings` for it.

    `inputs` are what the step can call it with. The first of them is for a function without an annotation.
    """
    target, source_hash = import_object(path, folder)
    given = settings.keys() if isinstance(settings, dict) else ()
    call = _call_signature(path, target)
    first, *others = call.parameters.values()
    parameters = _init_parameters(path, target, others) if inspect.isclass(target) else others
    uses_compute = inspect.isclass(target) and any(parameter.name == "compute" for parameter in parameters)
    fields = _argument_fields(
        target, [each for each in parameters if not (uses_compute and each.name == "compute")], given
    )

    has_own = {field.alias for _, field in fields.values()}
    takes = _input_of(path, first, inputs, is_batched="batch_size" in given and "batch_size" not in has_own)
    if takes in BATCH_OF.values() and "batch_size" not in has_own:
        fields["batch_size"] = (PositiveInt, DEFAULT_BATCH_SIZE)
    if takes in ("text", "texts") and "field" not in has_own:
        fields["field"] = (Text, "text")
    try:
        model: type[UserFunction] = create_model("UserFunction", __base__=UserFunction, **fields)
        model.model_rebuild()
    except PydanticUserError:
        raise RecipeError(f"a parameter of {path} has a type that a recipe cannot give.") from None
    model.name = path
    model.version = source_hash
    model.target = staticmethod(target)
    model.takes = takes
    model.returns = _type_name(call.return_annotation)
    model.uses_compute = uses_compute
    return model


def _call_signature(path: str, target: Any) -> inspect.Signature:
    """Return the signature that is called for each row or batch. That of a class is its `__call__`, less `self`."""
    if inspect.isclass(target) and issubclass(target, Rule):
        raise RecipeError(f"{path} is a filter or a cleaner. List it in a filter step.")
    has_call = any("__call__" in vars(base) for base in (target if inspect.isclass(target) else type(target)).__mro__)
    if not has_call:
        raise RecipeError(f"{path} is not a function, or a class with a method __call__.")
    function: Callable[..., Any] = target.__call__ if inspect.isclass(target) else target
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise RecipeError(f"{path} is async. Make it a plain function.")
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[1 if inspect.isclass(target) else 0 :]
    if not parameters or parameters[0].kind in (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD):
        raise RecipeError(f"{path} has no parameter for what it is called with. Add one, as its first.")
    return signature.replace(parameters=parameters)


def _init_parameters(path: str, target: type, call_parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
    for parameter in filter(_is_required, call_parameters):
        raise RecipeError(f'the __call__ of {path} gets one argument. Move "{parameter.name}" to its __init__.')
    return list(inspect.signature(target).parameters.values())


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _argument_fields(target: Any, parameters: list[inspect.Parameter], given: Collection[str]) -> dict[str, Any]:
    """Return a field for each parameter, as `create_model` takes them. Only those that the recipe sets need a type."""
    fields = {}
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        name = parameter.name
        if name not in given and _is_required(parameter):
            raise RecipeError(
                f'{target.__name__} needs "{name}", and is called with one row or batch alone.'
                " Set it here, or give the parameter a default."
            )
        if parameter.kind is parameter.POSITIONAL_ONLY:
            continue
        value_type = _evaluate(parameter_type(parameter), target) if name in given else Any
        fields[ARGUMENT_PREFIX + name] = (Freeform if value_type is Any else value_type, Field(None, alias=name))
    return fields


def _evaluate(annotation: Any, target: Any) -> Any:
    """Return the type that an annotation names, if it is a string, as under `from __future__ import annotations`."""
    if not isinstance(annotation, str):
        return annotation
    module = inspect.getmodule(target)
    namespace = getattr(inspect.unwrap(target), "__globals__", vars(module) if module else {})
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return inspect.get_annotations(holder, globals=namespace, eval_str=True)["value"]
    except NameError as error:
        raise RecipeError(f"the annotation {annotation} cannot be read: {error}.") from None


def _type_name(annotation: Any) -> str:
    """Return the last name of a type, without its parameters. It is not evaluated, as it may be only for mypy."""
    if annotation is inspect.Parameter.empty:
        return ""
    if inspect.isclass(annotation) and issubclass(annotation, Mapping):
        return "dict"
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return text.strip("'\"").partition("[")[0].rpartition(".")[2]


def _input_of(path: str, parameter: inspect.Parameter, inputs: Collection[Input], is_batched: bool) -> Input:
    type_name = _type_name(parameter.annotation)
    default = next(iter(inputs))
    takes = INPUT_BY_ANNOTATION.get(type_name, BATCH_OF[default] if is_batched else default)
    is_pandas = re.search(r"\b(pd|pandas)\.", str(parameter.annotation))
    if takes not in inputs or type_name in OTHER_CONTAINERS or is_pandas:
        choices = " or ".join(ANNOTATION_BY_INPUT[choice] for choice in inputs)
        found = "a type of pandas" if is_pandas else type_name
        raise RecipeError(f'"{parameter.name}" of {path} is annotated as {found}. Here it has to be {choices}.')
    return takes
