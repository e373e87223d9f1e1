import os
import signal
from pathlib import Path

import pytest

from dj_assets import kernels
from dj_assets.cli.process import collect_garbage_rarely
from dj_resources.processes import usage
from dj_resources.processes.keeper import ProcessKeeper
from dj_tests.buckets import bucket, gcs  # noqa: F401
from dj_tests.project import Project
from dj_tests.servers import ScriptedModel

# The product sets this too, but some tests import torch before they load a recipe.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A shell's background job ignores Ctrl-C, and so would every server and run that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
collect_garbage_rarely()
# No test reads the user's own word lists and models, or asks their publishers for them.
os.environ["DATA_JUICER_CACHE_HOME"] = "/nonexistent/data_juicer"
os.environ["DJ_MIRROR"] = "file:///nonexistent"

LONGEST = (
    "clicks",
    "cluster",
    "slurm_runs",
    "spread_jobs",
    "daemon",
    "crashes",
    "browser",
    "real_data",
    "models",
    "buckets",
    "overlap",
    "histories",
)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that both workers end together."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("DAGSTER_HOME", "OUT", "DJ_WATCH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    return Project(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DJ_TEST_DATA")
    if not folder:
        pytest.skip("DJ_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server
        server.shutdown()


@pytest.fixture(params=["interpreted", "compiled"])
def both_kernels(request, monkeypatch):
    monkeypatch.setattr(kernels, "interpreter_seconds_left", float("inf") if request.param == "interpreted" else 0)


@pytest.fixture
def eager(monkeypatch):
    """Send all but a function's first call to a worker process, however little work there is."""
    monkeypatch.setattr(usage, "START_SECONDS", 0)
    monkeypatch.setattr(usage, "MIN_CALL_SECONDS", -1)
    take = ProcessKeeper.take

    def take_and_wait(keeper, function, waits_for_start, has_other_calls):
        return take(keeper, function, True, has_other_calls)

    monkeypatch.setattr(ProcessKeeper, "take", take_and_wait)
