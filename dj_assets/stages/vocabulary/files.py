"""A vocabulary as files: `vocabulary.json`, which describes it, beside a file for each column or a tokenizer."""

import json
from dataclasses import dataclass
from typing import Any, BinaryIO

from dj_assets.store.notes import FORMAT, check_format
from dj_assets.store.records import Result
from dj_resources.errors import UserError
from dj_resources.storage import Folder

DESCRIPTION = "vocabulary.json"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"


def column_file(index: int) -> str:
    return f"feature_{index}_vocab"


def description_bytes(description: dict[str, Any]) -> bytes:
    return (json.dumps({"format": FORMAT, **description}, indent=2) + "\n").encode()


@dataclass(frozen=True)
class VocabularyFiles:
    folder: Folder
    paths: dict[str, str]
    """By the file's name."""

    @classmethod
    def of_result(cls, folder: Folder, result: Result) -> "VocabularyFiles":
        return cls(folder, {name: blob.path for name, blob in result.files.items()})

    @classmethod
    def in_folder(cls, folder: Folder) -> "VocabularyFiles":
        def is_ours(name: str) -> bool:
            is_column = name.startswith("feature_") and name.endswith("_vocab")
            return is_column or name in (DESCRIPTION, TOKENIZER, TOKENIZER_CONFIG)

        return cls(folder, {path: path for path in sorted(entry.path for entry in folder.walk(is_ours))})

    def open(self, name: str) -> BinaryIO:
        return self.folder.open(self.paths[name])

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def description(self) -> dict[str, Any]:
        place = self.folder.locate(self.paths[DESCRIPTION])
        try:
            return check_format(json.loads(self.read(DESCRIPTION)), place)
        except ValueError as error:
            raise UserError(f"{place} is not valid JSON ({error}). Restore it.") from None


def moved_columns(old: VocabularyFiles, new: VocabularyFiles) -> list[str]:
    """The columns in which an id of the old vocabulary means something else in the new one."""
    before, after = old.description(), new.description()
    if "columns" not in before or "columns" not in after:
        return [] if before == after else ["tokens"]
    moved = []
    for was, now in zip(before["columns"], after["columns"], strict=False):
        same_reserved = all(was[key] == now[key] for key in ("name", "unknown", "missing"))
        if not (same_reserved and before["modulus"] == after["modulus"] and _extends(new, old, was["file"])):
            moved.append(was["name"])
    return moved


def _extends(new: VocabularyFiles, old: VocabularyFiles, name: str) -> bool:
    with old.open(name) as first, new.open(name) as second:
        while block := first.read(1 << 20):
            if block != second.read(len(block)):
                return False
    return True
