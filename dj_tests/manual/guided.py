"""Follows the guide to a worked example as a reader would, but in this process and without Dagster."""

import re
import shlex
import shutil
from pathlib import Path

from dj_assets.cli.main import main
from dj_tests.manual.pages import ROOT, blocks
from dj_tests.project import Project


class Guide:
    def __init__(self, example, monkeypatch):
        self.page = f"docs/examples/{example}.md"
        self.text = (ROOT / self.page).read_text(encoding="utf-8")
        self.project = Project(Path.cwd() / example)
        self._shell_blocks = iter(blocks(self.page, "sh"))
        self._monkeypatch = monkeypatch

    def run_next_commands(self):
        for line in next(self._shell_blocks).splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "cd":
                self._monkeypatch.chdir(*arguments)
            elif program == "cp":
                shutil.copy(*arguments)
            else:
                assert program == "dj-assets"
                assert main([*arguments, "--no-dagster"] if arguments[0] == "run" else arguments) == 0, line

    def edit_recipe(self):
        """Make the one change that the page asks for."""
        [(old, new)] = re.findall(r"In the recipe, change `(.+?)` to `(.+?)`", self.text)
        recipe = self.project.path.read_text()
        assert recipe.count(old) == 1
        self.project.path.write_text(recipe.replace(old, new))

    def run_loader(self):
        """Return the names that the page's Python defines. No commands may be left by then."""
        assert next(self._shell_blocks, None) is None
        [code] = blocks(self.page, "python")
        names = {}
        exec(code, names)
        return names
