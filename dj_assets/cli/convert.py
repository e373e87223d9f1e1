"""`dj-assets convert`"""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from dj_assets.cli.terminal import printable
from dj_assets.pipeline import load_recipe
from dj_assets.values import Quoted
from dj_resources.errors import UserError


class _Dumper(yaml.SafeDumper):
    """A recipe's scalars are all text until a setting converts them, so numbers need no quotes."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


_Dumper.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^(?:~|null|Null|NULL|)$"), ["~", "n", "N", ""])
_Dumper.add_representer(str, lambda dumper, text: dumper.represent_str(text.replace("${", "$${")))
_Dumper.add_representer(
    Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style="'")
)


def convert(recipe: str) -> int:
    file = load_recipe(recipe)
    if file.translated is None:
        raise UserError(f"{file.label} is a dj-assets recipe already. Name a Data-Juicer one, which has process.")
    folder = "the working directory" if file.base == Path.cwd() else str(file.base)
    for note in (f"Save this in {folder}, where its relative paths start.", *file.notes):
        print(f"# {printable(note)}")
    print(
        yaml.dump(
            file.translated, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
        ),
        end="",
    )
    return 0
