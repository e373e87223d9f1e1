"""`dj-assets convert` prints a Data-Juicer recipe in dj-assets' own format, into which loading it translates it."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from dj_assets.cli.messages import print_result
from dj_assets.pipeline import load_recipe
from dj_assets.values import Quoted
from dj_resources.control_codes import printable, printable_lines
from dj_resources.errors import UserError


def convert(recipe: str) -> int:
    recipe_file = load_recipe(recipe)
    if recipe_file.translated is None:
        advice = "Name a Data-Juicer one, which has process."
        raise UserError(f"{recipe_file.label} is a dj-assets recipe already. {advice}")

    folder = "the working directory" if recipe_file.base == Path.cwd() else str(recipe_file.base)
    comments = [f"Save this in {folder}, where its relative paths start.", *recipe_file.notes]
    for comment in comments:
        print_result(f"# {printable(comment)}")
    print_result(_to_yaml(recipe_file.translated).removesuffix("\n"))
    return 0


def _to_yaml(recipe: Any) -> str:
    return yaml.dump(
        recipe, Dumper=_RecipeDumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
    )


class _RecipeDumper(yaml.SafeDumper):
    """Writes text that looks like a number or a boolean without quotes, and quotes only what looks like null.

    That is safe because the recipe's loader reads all other scalars as text, until a setting converts them.
    """

    # These are the patterns by which PyYAML takes unquoted text for another type. Only null's is added back, below.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


def _represent_text(dumper: _RecipeDumper, text: str) -> yaml.ScalarNode:
    """Escape `${`, which the recipe's loader would take for the start of an environment variable."""
    return _represent_string(dumper, text.replace("${", "$${"), style=None)


def _represent_quoted(dumper: _RecipeDumper, text: Quoted) -> yaml.ScalarNode:
    return _represent_string(dumper, str(text), style="'")


def _represent_string(dumper: _RecipeDumper, text: str, style: str | None) -> yaml.ScalarNode:
    """Put control codes in double quotes, where YAML reads the escapes that they are printed as."""
    has_control_codes = printable_lines(text) != text
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if has_control_codes else style)


_RecipeDumper.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile("^(?:~|null|Null|NULL|)$"), first=["~", "n", "N", ""]
)
_RecipeDumper.add_representer(str, _represent_text)
_RecipeDumper.add_representer(Quoted, _represent_quoted)
