"""Follows the guide of a worked example, a section at a time, in this process and without Dagster."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from dj_assets.cli.main import main
from dj_tests.manual.pages import blocks, tokens


def section(page, title):
    """The tokens from this heading to the next of any level."""
    found = tokens(page)
    headings = [number for number, token in enumerate(found) if token.type == "heading_open"]
    [start] = [number for number in headings if found[number + 1].content == title]
    return found[start : next((number for number in headings if number > start), None)]


def run_commands(page, title, capsys):
    """Run a section's commands, make the edits that it asks for on the way, and return all that is printed.

    `cd` lasts, so the test has to restore the folder.
    """
    capsys.readouterr()
    for token in section(page, title):
        if token.type == "fence" and token.info == "sh":
            for line in token.content.splitlines():
                _run_line(line, capsys)
        elif asked := re.search(r"In the recipe, change `(.+?)` to `(.+?)`", token.content):
            edit(Path("recipe.yaml"), *asked.groups())
    printed = "".join(capsys.readouterr())
    assert printed
    return printed


def _run_line(line, capsys):
    program, *arguments = shlex.split(line, comments=True)
    if program == "dj-assets":
        flags = ["--no-dagster"] if arguments[0] == "run" else []
        assert main([*arguments, *flags]) == 0, capsys.readouterr().err
    elif program == "cd":
        os.chdir(*arguments)
    else:
        subprocess.run(line, shell=True, check=True)


def table_rows(page, title):
    """The cells of a section's table, without its header and without the marks of code."""
    rows = []
    for token in section(page, title):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and token.level > 3:
            rows[-1].append(token.content.strip("`"))
    return rows[1:]


def run_loader(page):
    """Run the page's last Python example, and return the names that it defines."""
    names = {"__name__": __name__}
    exec(blocks(page, "python")[-1], names)
    return names


def edit(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))
