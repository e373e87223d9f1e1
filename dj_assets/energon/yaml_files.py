"""Writes YAML that Energon's own parser reads as it was meant."""

import re
from typing import Any

import yaml

SAFE_WITHOUT_QUOTES = re.compile(r"(?!(?i:null|true|false|yes|no)$)([A-Za-z_/]|\.\./)[\w./-]*", re.ASCII)


class _EnergonDumper(yaml.SafeDumper):
    """Energon's parser follows no aliases, and reads more words as numbers than YAML does, such as `1e3`."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if SAFE_WITHOUT_QUOTES.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_EnergonDumper.add_representer(str, _EnergonDumper.represent_text)


def energon_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_EnergonDumper, sort_keys=False, width=1 << 20, allow_unicode=True)


def metadataset(splits: dict[str, Any]) -> str:
    """Return the text of a MetadatasetV2 with these splits."""
    return energon_yaml({"__module__": "megatron.energon", "__class__": "MetadatasetV2", "splits": splits})
