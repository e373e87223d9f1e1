"""The shape of the packages: their imports, and the names that `dj_resources` promises to keep."""

from graphlib import TopologicalSorter

import grimp
import pytest

from dj_resources import Compute
from dj_resources.models import Reply


def test_no_modules_import_each_other():
    """grimp also sees imports inside functions. import-linter compares siblings, and not a package with its modules."""
    graph = grimp.build_graph("dj_assets", "dj_resources", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # It raises `CycleError`, which names the modules.
    assert order.index("dj_resources.storage.bucket") < order.index("dj_resources.storage")


@pytest.mark.parametrize("method", ["run_tasks", "each", "run_subtasks", "share_out"])
def test_compute_runs_tasks_under_each_spelling(method):
    assert getattr(Compute(), method)(str.upper, ["a", "b"]) == ["A", "B"]


def test_a_reply_has_its_properties_under_each_spelling():
    reply = Reply("<think>Hm.</think>Yes.")
    assert reply.text_without_thinking == reply.spoken == "Yes."
    assert reply.should_be_stored is reply.is_lasting is True
    refusal = Reply("Not allowed.", refused=True)
    assert refusal.should_be_stored is refusal.is_lasting is False
