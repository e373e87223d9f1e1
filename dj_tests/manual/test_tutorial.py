"""Follows the tutorial as a reader would: saves each file, runs each command, and compares what it prints."""

import os
import re
import subprocess

import pytest

from dj_tests.manual.pages import tokens
from dj_tests.project import BIN

PAGE = "docs/start/tutorial.md"
VERSION = re.compile(r"\b[0-9a-f]{16}\b")
LOSS = re.compile(r"(?m)^step (\d+): loss (\S+)$")


def run_shell(script, folder):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "160"}
    done = subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses(output):
    return {int(step): float(loss) for step, loss in LOSS.findall(output)}


def assert_same_output(printed, shown):
    """A version's name may differ with the libraries' versions, and a loss with the processor too."""
    if losses(shown):
        assert losses(printed) == pytest.approx(losses(shown), abs=0.3)
    else:
        assert VERSION.sub("VERSION", printed) == VERSION.sub("VERSION", shown)


def test_each_command_prints_what_the_page_shows(project):
    blocks = iter(token for token in tokens(PAGE) if token.type == "fence")
    for block in blocks:
        if block.info == "sh":
            shown = next(blocks)
            assert shown.info == "text", f"The page does not show the output of: {block.content}"
            printed = run_shell(block.content, project.folder)
            assert_same_output(printed, shown.content)
        else:
            file_name = re.match(r"# (\S+)\n", block.content)[1]
            project.write(file_name, block.content)

    first_loss, *_, last_loss = losses(printed).values()
    assert last_loss < first_loss / 2
    assert project.published() == project.published_from_nothing()
