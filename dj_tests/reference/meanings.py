"""Docstrings, from the source. Pydantic can read them too, but would do so at every start."""

import ast
import inspect
from functools import cache
from itertools import pairwise

from dj_assets.stages.recipe_model import StageKeys, StepKeys


def _one_line(text):
    return " ".join(text.split())


def summary(model):
    assert model.__doc__, f"{model.__name__} needs a docstring."
    return _one_line(model.__doc__)


def meaning(model, field):
    """A field that only changes its default keeps the docstring that it has in a base class."""
    if description := model.model_fields[field].description:  # A stage's key has one in place of a docstring.
        return description
    bases = [base for base in model.__mro__[:-1] if base not in (StageKeys, StepKeys)]
    found = next(filter(None, (_own(base).get(field) for base in bases)), None)
    assert found, f"{model.__name__}.{field} needs a docstring under it."
    return found


@cache
def _own(model):
    return {
        above.target.id: _one_line(below.value.value)
        for above, below in pairwise(ast.parse(inspect.getsource(model)).body[0].body)
        if isinstance(above, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
