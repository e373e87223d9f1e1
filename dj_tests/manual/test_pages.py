import argparse
import ast
import re
import shlex
from importlib import import_module

import pytest

from dj_assets.cli.main import build_parser
from dj_tests.manual.pages import DOCS, PAGES, ROOT, anchors, blocks, inline, link_targets

[COMMANDS] = [action.choices for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]


def command_lines(program):
    """The arguments of each line of a shell example that runs it."""
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").split("\n")]
    found = [re.match(rf"(?:\w+=\S+ )*{program} ([^>|]*)", line) for line in lines]
    return [shlex.split(each[1], comments=True) for each in found if each]


def mentions(program, pages=PAGES):
    spans = [span.content.split() for page in pages for span in inline(page, "code_inline")]
    return [words[1:] for words in spans if len(words) > 1 and words[0] == program]


def options(words):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words)))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert len(set(anchors(page))) == len(anchors(page))
    for path, anchor in link_targets(page):
        assert (ROOT / path).exists(), path
        assert not anchor or anchor in anchors(path), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    assert {path for path, _ in link_targets("docs/README.md")} == set(DOCS) - {"docs/README.md"}


def test_the_readme_leads_to_the_index_and_the_tutorial():
    assert {"docs/README.md", "docs/start/tutorial.md"} <= {path for path, _ in link_targets("README.md")}


@pytest.mark.parametrize("arguments", command_lines("dj-assets"), ids=" ".join)
def test_every_command_line_parses(arguments):
    assert build_parser().parse_args(arguments).command == arguments[0]


def test_every_command_line_of_dagsters_parses():
    from dagster._cli import cli

    assert command_lines("dagster")
    for words in command_lines("dagster") + mentions("dagster"):
        command = cli
        while words and hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        assert options(words) <= {name for parameter in command.params for name in parameter.opts}


def test_every_command_and_option_that_is_mentioned_exists():
    for name, *rest in mentions("dj-assets"):
        assert options(rest) <= COMMANDS[name]._option_string_actions.keys()
    for name, command in COMMANDS.items():
        for rest in mentions(name) if name != "init" else ():
            assert options(rest) <= command._option_string_actions.keys()
    targets = re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text())
    assert {words[0] for words in command_lines("make") + mentions("make")} <= set(targets)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_table_of_commands_has_every_argument(name):
    documented = next(
        rest for command, *rest in mentions("dj-assets", ["docs/reference/commands.md"]) if command == name
    )
    actions = COMMANDS[name]._actions[1:]
    assert options(documented) == {action.option_strings[0] for action in actions if action.option_strings}
    positional = re.sub(r"\[.*?\]", "", " ".join(documented)).split()
    assert positional == [action.metavar for action in actions if action.required and not action.option_strings]


def public_names():
    section = (ROOT / "docs/reference/python.md").read_text().partition("## Public names")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| `([\w.]+)` \|([^|]*)", section)
    return {module: re.findall(r"`(\w+)`", names) for module, names in rows}


def test_the_public_names_are_those_that_the_modules_export():
    assert len(public_names()) == 5
    for name, listed in public_names().items():
        module = import_module(name)
        assert sorted(listed) == sorted(module.__all__)
        assert all(hasattr(module, each) for each in listed)


def test_examples_for_users_import_only_public_names():
    examples = [block for page in PAGES for block in blocks(page, "python") if not block.startswith("# dj_")]
    imports = [node for block in examples for node in ast.walk(ast.parse(block)) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("dj_")]
    assert ours
    for node in ours:
        assert {alias.name for alias in node.names} <= set(public_names()[node.module])
