"""Reads from a user's function or class what it is to be called with, and refuses one that could not be called."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from dj_assets.filters import Rule
from dj_assets.settings import RecipeError

Input = Literal["text", "row", "texts", "frame"]
"""One row's text, a dictionary of one row, a Series of a batch's texts, or a DataFrame of a batch."""

INPUT_BY_TYPE_NAME: dict[str, Input] = {
    "str": "text",
    "dict": "row",
    "Mapping": "row",
    "Series": "texts",
    "DataFrame": "frame",
}
ANNOTATION_BY_INPUT = {"text": "str", "row": "dict", "texts": "pl.Series", "frame": "pl.DataFrame"}
BATCH_OF: dict[Input, Input] = {"text": "texts", "row": "frame"}
OPEN_TYPE_NAMES = ("", "Any", "object")


def call_signature(path: str, target: Any) -> inspect.Signature:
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


def setting_parameters(path: str, target: Any, call: inspect.Signature) -> dict[str, inspect.Parameter]:
    """Return the parameters that are passed by name: a function's after its first, or those of a class's `__init__`."""
    _, *parameters = call.parameters.values()
    if inspect.isclass(target):
        for parameter in filter(is_required, parameters):
            raise RecipeError(f'the __call__ of {path} gets one argument. Move "{parameter.name}" to its __init__.')
        parameters = list(inspect.signature(target).parameters.values())
    named = {}
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            named[parameter.name] = parameter
        elif is_required(parameter):
            raise RecipeError(f'"{parameter.name}" of {path} cannot be passed by its name. Remove the / after it.')
    return named


def is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def evaluate(annotation: Any, target: Any) -> Any:
    """Return the type that an annotation names, if it is a string. Raise `NameError` if only mypy imports it."""
    if not isinstance(annotation, str):
        return annotation
    function = target.__init__ if inspect.isclass(target) else inspect.unwrap(getattr(target, "func", target))
    module = inspect.getmodule(target)
    namespace = getattr(function, "__globals__", vars(module) if module else {})
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    return inspect.get_annotations(holder, globals=namespace, eval_str=True)["value"]


def type_name(annotation: Any, target: Any) -> str:
    """Return the last name of a type, without its parameters or `| None`. Any mapping is "dict", and no type is ""."""
    if annotation is inspect.Parameter.empty:
        return ""
    try:
        annotation = evaluate(annotation, target)
    except (NameError, AttributeError):
        return str(annotation).strip("'\"").removesuffix(" | None").partition("[")[0].rpartition(".")[2]
    if get_origin(annotation) in (Union, UnionType):
        annotation = next(choice for choice in get_args(annotation) if choice is not NoneType)
    plain = get_origin(annotation) or annotation
    if inspect.isclass(plain) and issubclass(plain, Mapping):
        return "dict"
    return getattr(plain, "__name__", str(plain))


def input_of(path: str, target: Any, call: inspect.Signature, inputs: Collection[Input], is_batched: bool) -> Input:
    """Return which of `inputs` the function takes. Without an annotation that is the first, or a batch of such."""
    parameter = next(iter(call.parameters.values()))
    name = type_name(parameter.annotation, target)
    if name in OPEN_TYPE_NAMES:
        default = next(iter(inputs))
        return BATCH_OF[default] if is_batched else default
    is_pandas = re.search(r"\b(pd|pandas)\.", str(parameter.annotation))
    if INPUT_BY_TYPE_NAME.get(name) not in inputs or is_pandas:
        choices = " or ".join(ANNOTATION_BY_INPUT[choice] for choice in inputs)
        found = "a type of pandas" if is_pandas else name
        raise RecipeError(f'"{parameter.name}" of {path} is annotated as {found}. Here it has to be {choices}.')
    return INPUT_BY_TYPE_NAME[name]
