"""`<name>.yaml`: a MetadatasetV2 whose first line names the version that it stands for."""

import re
from typing import Any

import yaml

from dj_resources.storage import Folder


class _ForEnergon(yaml.SafeDumper):
    """Energon's parser follows no alias, and reads more words as numbers than YAML does, such as `1e3`."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_word = re.fullmatch(r"(?!(?i:null|true|false|yes|no)$)([A-Za-z_/]|\.\./)[\w./-]*", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_word else '"')


_ForEnergon.add_representer(str, _ForEnergon.represent_text)


def energon_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_ForEnergon, sort_keys=False, width=1 << 20, allow_unicode=True)


def pointer_path(name: str) -> str:
    return f"{name}.yaml"


def metadataset(splits: dict[str, Any]) -> str:
    return energon_yaml({"__module__": "megatron.energon", "__class__": "MetadatasetV2", "splits": splits})


def pointer_text(version: str, splits: dict[str, Any]) -> str:
    return f"# version: {version}\n{metadataset(splits)}"


def published_version(output: Folder, name: str) -> str | None:
    """The version's folder, relative to the output."""
    found = re.match(rb"# version: ((?:datasets|blends)/\w+/\w+)", output.read(pointer_path(name)) or b"")
    return found[1].decode() if found else None
