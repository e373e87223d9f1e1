import sys

import pytest


@pytest.fixture(autouse=True)
def in_project_folder(project, monkeypatch):
    """A dictionary's paths start at the working directory."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
