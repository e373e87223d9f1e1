import pytest

from dj_tests.web_servers import serve  # noqa: F401


@pytest.fixture(autouse=True)
def in_its_folder(project, monkeypatch):
    monkeypatch.chdir(project.folder)
