from importlib.metadata import version

import dagster as dg
import pytest


@pytest.fixture
def instance():
    """An instance with SQLite storage, as `dj-assets run` has."""
    with dg.instance_for_test() as instance:
        yield instance


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Say what a failure of a behaviour test most likely means."""
    try:
        return (yield)
    except Exception as error:
        if item.path.stem == "test_private_behaviour":
            error.add_note(
                f"Dagster {version('dagster')} does not behave as dj_assets/graph/compat expects."
                " Adapt the function that this test calls, or keep the upper bound on Dagster's version."
            )
        raise
