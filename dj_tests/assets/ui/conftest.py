import pytest

from dj_assets.api.home import dagster_home
from dj_assets.graph.automation import observer_sensor
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe


@pytest.fixture
def instance(project, monkeypatch):
    """The one that `dj-assets run` uses. The observer looks at every tick."""
    monkeypatch.setattr(observer_sensor, "LOOK_PAUSE_FACTOR", 0)
    project.dataset()
    with open_instance(dagster_home(load_recipe(project.path))) as instance:
        yield instance
