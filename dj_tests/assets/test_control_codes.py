"""No text or file name of a user's can send a terminal a control code."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest
import yaml

from dj_tests.project import BIN

CODES = "\x1b]0;title\x07\x9b2J\r\u202e"
ESCAPED = r"\x1b]0;title\x07\x9b2J\r\u202e"
ANY_OF_THEM = re.compile("\x1b]|[\x07\x9b\u202e]")


def assert_escaped(said):
    assert not ANY_OF_THEM.search(said.out + said.err)
    assert ESCAPED in said.out + said.err


@pytest.fixture
def web(project):
    project.write(
        f"data/a{CODES}.jsonl",
        json.dumps({"id": "a", "text": f"a {CODES}", "image": "https://example.org/a.png"}) + f"\n{CODES}\n",
    )
    project.write(f"bad/b{CODES}.jsonl", [{CODES: "x"}])
    project.recipe({"web": {"source": {"path": "data", "id": "id"}}, "bad": {"source": "bad"}})
    return project


def test_the_commands(web):
    said = web.cli("run")
    assert_escaped(said)
    assert f'bad/b{ESCAPED}.jsonl: no field "text"' in said.err
    assert re.search(f"Warning: .*data/a{re.escape(ESCAPED)}", said.err)
    for command in (["show", "web"], ["show", "web", "--rejected"], ["explain", "a"], ["explain", CODES]):
        said = web.cli(*command)
        assert not ANY_OF_THEM.search(said.out + said.err)
    web.write(f"data/c{CODES}.jsonl", [{"id": "c", "text": "c"}])
    assert_escaped(web.cli("status"))


def test_a_mistake_in_a_recipe(project):
    project.recipe({"web": {"source": "data", CODES: 1}})
    assert_escaped(project.cli("check"))


def test_a_converted_recipe_keeps_its_values(project):
    project.write("recipe.yaml", yaml.safe_dump({"dataset_path": "a\u202eb", "export_path": "o.jsonl", "process": []}))
    said = project.cli("convert")
    assert not ANY_OF_THEM.search(said.out)
    assert "a\u202eb" in json.dumps(yaml.safe_load(said.out), ensure_ascii=False)


def test_json_rows_on_a_terminal_keep_their_values(web):
    web.dataset()
    web.build()
    terminal, device = pty.openpty()
    subprocess.run([BIN / "dj-assets", "show", web.path, "web", "--json"], stdout=device, check=True)
    shown = os.read(terminal, 4096).decode()
    os.close(terminal)
    os.close(device)
    assert not ANY_OF_THEM.search(shown)
    assert json.loads(shown)["text"] == f"a {CODES}"


def test_dagsters_log(web):
    everything = ["--select", "*", "--partition-range", "0...7"]
    said = web.shell("dagster", "asset", "materialize", "-m", "dj_assets.definitions", *everything)
    assert_escaped(said)
    assert f'bad/b{ESCAPED}.jsonl: no field "text"' in said.err
    assert f"data/a{ESCAPED}" in said.err


def test_a_librarys_log_and_the_traceback_of_a_bug():
    code = (
        "import logging, sys; from dj_assets.cli import main\n"
        "def fail(): logging.getLogger('library').warning('%s', sys.argv[1]); raise ValueError(sys.argv[1])\n"
        "main.main = fail; main.start()"
    )
    done = subprocess.run([sys.executable, "-c", code, CODES], capture_output=True, text=True)
    assert done.stderr.startswith(f"{ESCAPED}\nTraceback") and done.stderr.endswith(f"ValueError: {ESCAPED}\n")


def test_an_unknown_argument(project):
    assert_escaped(project.shell("dj-assets", "run", "recipe.yaml", f"--{CODES}"))
