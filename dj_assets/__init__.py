"""One recipe becomes a Dagster asset graph that turns raw files into training data for the Energon loader.

`run` builds what is stale, `status` says what is, and `read` gives a dataset's rows. `build_definitions` gives the
assets to a Dagster project. Each takes the path of a recipe file, or the recipe as a dictionary.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dj_assets.api.functions import read, run, status
    from dj_assets.api.run_result import DatasetResult, RunResult, StepResult
    from dj_assets.api.status_result import DatasetStatus, RecipeStatus, StepStatus
    from dj_assets.graph import build_definitions
    from dj_resources.errors import UserError

__all__ = [
    "DatasetResult",
    "DatasetStatus",
    "RecipeStatus",
    "RunResult",
    "StepResult",
    "StepStatus",
    "UserError",
    "build_definitions",
    "read",
    "run",
    "status",
]

_MODULE_OF_NAME = {
    **dict.fromkeys(["read", "run", "status"], "dj_assets.api.functions"),
    **dict.fromkeys(["DatasetResult", "RunResult", "StepResult"], "dj_assets.api.run_result"),
    **dict.fromkeys(["DatasetStatus", "RecipeStatus", "StepStatus"], "dj_assets.api.status_result"),
    "build_definitions": "dj_assets.graph",
    "UserError": "dj_resources.errors",
}


def _import_on_first_use(name: str) -> Any:
    """Dagster takes a second to import, and most commands do without it."""
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF_NAME[name]), name)


if not TYPE_CHECKING:  # A type checker that saw it would accept any misspelt name.
    __getattr__ = _import_on_first_use


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
