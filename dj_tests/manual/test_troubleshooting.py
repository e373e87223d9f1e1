"""The messages that the page on troubleshooting quotes are still the product's."""

import ast
import re
from functools import cache

import pytest

from dj_tests.manual.pages import ROOT, blocks

PAGE = "docs/guides/troubleshooting.md"
MESSAGES = [line for block in blocks(PAGE, "text") for line in block.splitlines()]
SHORTEST_DISTINCTIVE_FRAGMENT = 10


@cache
def strings_in_the_product():
    """Every string literal and each fixed part of an f-string, one to a line. Docstrings are left out."""
    strings = []
    for path in [*ROOT.glob("dj_assets/**/*.py"), *ROOT.glob("dj_resources/**/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                strings.append(node.value)
    return "\n".join(strings)


@pytest.mark.parametrize("message", MESSAGES)
def test_a_quoted_message_is_in_the_source(message):
    """The source may put a message together from several strings, so each sentence is looked for by itself."""
    fragments = [fragment.strip() for fragment in re.split(r"…|(?<=\.) ", message)]
    assert max(map(len, fragments)) >= SHORTEST_DISTINCTIVE_FRAGMENT, "Quote more of the message."
    missing = [fragment for fragment in fragments if fragment not in strings_in_the_product()]
    assert not missing


def test_the_opening_example_is_what_check_prints(project):
    [example] = blocks(PAGE, "console")
    _command, shown = example.splitlines()
    project.write("recipe.yaml", "datasets:\n  web:\n    source: data\n    filter: [gopher_qualty]\n")
    assert project.cli("check").err.strip() == f"{project.folder}/{shown}"
