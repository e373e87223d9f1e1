"""No module outside `dj_assets.graph.compat` touches a private part of Dagster."""

import ast
import inspect
import re
from pathlib import Path

import dagster as dg
import pytest
from dagster._annotations import is_public

import dj_assets
import dj_resources
from dj_assets.graph import compat
from dj_tests.assets.compat.test_private_names import PARAMETERS, PROPERTIES

PRIVATE_MODULE = re.compile(r"(dagster\w*\.(\w+\.)*_|alembic\b|sqlalchemy\b)")
PRIVATE_STRING = re.compile(r"dagster\w*\._|dagster/|__ASSET_JOB")
DOCUMENTED_STRINGS = {"dagster/row_count", "dagster/partition_row_count", "dagster/column_schema"}
NAMED_TUPLE_ATTRIBUTES = {"_asdict", "_fields", "_replace"}
PINNED_ATTRIBUTES = {name.rpartition(".")[2] for name in (*PARAMETERS, *PROPERTIES)}
CLASSES_BY_VARIABLE = {
    "backfill_policy": [dg.BackfillPolicy],
    "context": [
        dg.OpExecutionContext,
        dg.AssetCheckExecutionContext,
        dg.InitResourceContext,
        dg.SensorEvaluationContext,
        dg.ScheduleEvaluationContext,
    ],
    "dagster_run": [dg.DagsterRun],
    "definitions": [dg.Definitions],
    "event": [dg.DagsterEvent, dg.AssetMaterialization, dg.AssetObservation],
    "instance": [dg.DagsterInstance],
    "job_def": [dg.JobDefinition],
    "run": [dg.DagsterRun],
}
"""What a variable or an attribute of each name is, in a module that imports Dagster."""


def has_attribute(cls, name):
    return hasattr(cls, name) or name in getattr(cls, "__annotations__", {})


def is_documented(cls, name):
    """Return whether an attribute is marked as public, or is described in its class's docstring."""
    attribute = inspect.getattr_static(cls, name, None)
    is_marked = isinstance(attribute, property) or inspect.isroutine(attribute)
    return (is_marked and is_public(attribute)) or f" {name} (" in (cls.__doc__ or "")


def is_private_attribute(node, defined_names):
    if node.attr in PINNED_ATTRIBUTES:
        return True
    owner = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
    if node.attr.startswith("_") and not node.attr.endswith("__"):
        is_ours = owner in ("self", "cls") and node.attr in defined_names
        return not is_ours and node.attr not in NAMED_TUPLE_ATTRIBUTES
    classes = [cls for cls in CLASSES_BY_VARIABLE.get(owner.lstrip("_"), ()) if has_attribute(cls, node.attr)]
    return bool(classes) and not any(is_documented(cls, node.attr) for cls in classes)


def imported_names(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


def private_uses(source):
    """Return the text of each import, string and attribute in a module that is private to Dagster."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = [name for node in nodes for name in imported_names(node)]
    uses = [name for name in imports if PRIVATE_MODULE.match(name)]
    if not any(name.startswith(("dagster", "dj_assets.graph")) for name in imports):
        return uses
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined_names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined_names |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    uses += [ast.unparse(node) for node in attributes if is_private_attribute(node, defined_names)]
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return uses + [text for text in strings if PRIVATE_STRING.match(text) and text not in DOCUMENTED_STRINGS]


def test_no_other_module_touches_a_private_part():
    paths = [path for package in (dj_assets, dj_resources) for path in Path(package.__file__).parent.rglob("*.py")]
    outside_compat = [path for path in paths if path.parent != Path(compat.__file__).parent]
    uses_by_path = {str(path): uses for path in outside_compat if (uses := private_uses(path.read_text()))}
    assert not uses_by_path, "Use Dagster's public API, or wrap these in dj_assets/graph/compat and pin them here."


@pytest.mark.parametrize(
    "line",
    [
        "from dagster._core.utils import make_new_backfill_id",
        "from dagster import _check",
        "import alembic.script",
        "self._instance.get_run_by_id(run_id)",
        "storage._db_lock",
        "context.instance.get_runs()",
        "context.op_handle",
        "key.to_user_string()",
        "run.tags['dagster/partition']",
    ],
)
def test_each_kind_of_private_use_is_noticed(line):
    assert len(private_uses(f"import dagster\n{line}")) == 1
