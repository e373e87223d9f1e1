"""Finds, reads and compares the files of a vocabulary.

A vocabulary has its description in `vocabulary.json`. Beside it is a file for each categorical column, or a tokenizer.
"""

import json
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from dj_assets.stages.vocabulary.description import CategoricalDescription, TokenizerDescription
from dj_assets.store.notes import check_format
from dj_assets.store.records import Result
from dj_resources.errors import UserError
from dj_resources.storage import Folder

DESCRIPTION_FILE = "vocabulary.json"
TOKENIZER_FILE = "tokenizer.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
BLOCK_BYTES = 1 << 20
"""A column's file can be large, so it is read in blocks."""


def column_file(index: int) -> str:
    """Return the name of a categorical column's file, which is the one that tensorflow-transform gives it."""
    return f"feature_{index}_vocab"


def _is_vocabulary_file(name: str) -> bool:
    is_column_file = name.startswith("feature_") and name.endswith("_vocab")
    return is_column_file or name in (DESCRIPTION_FILE, TOKENIZER_FILE, TOKENIZER_CONFIG_FILE)


@dataclass(frozen=True)
class VocabularyFiles:
    """The files of one vocabulary, whether they are a step's stored result or in an ordinary folder."""

    folder: Folder
    paths: dict[str, str]
    """Each file's path within `folder`, by the file's name."""

    @classmethod
    def of_result(cls, folder: Folder, result: Result) -> "VocabularyFiles":
        """Return the files of a stored result. `folder` is the output folder."""
        return cls(folder, {name: blob.path for name, blob in result.files.items()})

    @classmethod
    def in_folder(cls, folder: Folder) -> "VocabularyFiles":
        """Return the files of a vocabulary that are directly in a folder. There may be none."""
        names = sorted(entry.path for entry in folder.walk(_is_vocabulary_file))
        return cls(folder, {name: name for name in names})

    def open(self, name: str) -> BinaryIO:
        return self.folder.open(self.paths[name])

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def description(self) -> dict[str, Any]:
        """Return the content of `vocabulary.json`, for a vocabulary that may be of either kind."""
        location = self.folder.locate(self.paths[DESCRIPTION_FILE])
        try:
            return check_format(json.loads(self.read(DESCRIPTION_FILE)), location)
        except ValueError as error:
            raise UserError(f"{location} is not valid JSON ({error}). Restore it.") from None

    def categorical_description(self) -> CategoricalDescription:
        return cast(CategoricalDescription, self.description())

    def tokenizer_description(self) -> TokenizerDescription:
        return cast(TokenizerDescription, self.description())


def moved_columns(old: VocabularyFiles, new: VocabularyFiles) -> list[str]:
    """Return the names of the columns in which an id of the old vocabulary means something else in the new one.

    A tokenizer has the one column `tokens`, in which any change counts.
    """
    if "columns" not in old.description() or "columns" not in new.description():
        return [] if old.description() == new.description() else ["tokens"]
    old_description = old.categorical_description()
    new_description = new.categorical_description()
    moved = []
    for old_column, new_column in zip(old_description["columns"], new_description["columns"], strict=False):
        keeps_its_ids = (
            old_description["modulus"] == new_description["modulus"]
            and old_column["name"] == new_column["name"]
            and old_column["unknown"] == new_column["unknown"]
            and old_column["missing"] == new_column["missing"]
            and _starts_with_old_file(new, old, old_column["file"])
        )
        if not keeps_its_ids:
            moved.append(old_column["name"])
    return moved


def _starts_with_old_file(new: VocabularyFiles, old: VocabularyFiles, name: str) -> bool:
    with old.open(name) as old_file, new.open(name) as new_file:
        while block := old_file.read(BLOCK_BYTES):
            if block != new_file.read(len(block)):
                return False
    return True
