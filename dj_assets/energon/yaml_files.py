"""Writes YAML for the data loader Energon, whose parser would misread some of what a plain `yaml.dump` writes."""

import re
from typing import Any

import yaml

ENERGON_MODULE = "megatron.energon"
SAFE_WITHOUT_QUOTES = re.compile(r"(?!(?i:null|true|false|yes|no)$)([A-Za-z_/]|\.\./)[\w./-]*", re.ASCII)
"""Words and paths that Energon cannot mistake for a number, a boolean or null."""
NO_LINE_WRAPPING = 1 << 20
"""A line width, in characters, that no line reaches."""


class _EnergonDumper(yaml.SafeDumper):
    """Energon's parser follows no aliases, and reads more words as numbers than YAML does, such as `1e3`."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if SAFE_WITHOUT_QUOTES.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_EnergonDumper.add_representer(str, _EnergonDumper.represent_text)


def energon_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_EnergonDumper, sort_keys=False, width=NO_LINE_WRAPPING, allow_unicode=True)


def metadataset(splits: dict[str, Any]) -> str:
    """Return the text of a MetadatasetV2, the file that tells Energon which datasets each split is made of."""
    return energon_yaml({"__module__": ENERGON_MODULE, "__class__": "MetadatasetV2", "splits": splits})
