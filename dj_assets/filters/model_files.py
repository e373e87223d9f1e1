"""The base class of the filters that can run a model which is one file, and not a torch model."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, Protocol, Self, cast

from dj_assets.filters.base import BatchFilter, Rule, Supplies

MODEL_LIBRARIES = ("fasttext", "kenlm", "sentencepiece")
"""Each is the name of a library, and of the setting that names a model for it."""
TOKENIZER = "tokenizer"
"""The setting that names a tokenizer of Hugging Face's."""


class ModelFileSupplies(Supplies, Protocol):
    def model_file(self, setting: str) -> Path:
        """Return the local path of the model that a setting names. The file's content is part of the fingerprint."""


class ModelFileFilter(BatchFilter):
    model_file_settings: ClassVar[tuple[str, ...]]
    """The settings that may name such a model."""
    substitute: ClassVar[str] = ""
    """What the filter does without its models, for the warning that it has to."""
    model_options: ClassVar[tuple[str, ...]] = ()
    """The settings that a substitute does not take, besides those that name the models."""

    @property
    def model_files(self) -> dict[str, str]:
        """The models that the recipe names, by their settings."""
        names = {setting: getattr(self, setting) for setting in self.model_file_settings}
        return {setting: name for setting, name in names.items() if name}

    def without_models(self) -> Self:
        fields = type(self).model_fields
        return self.model_copy(update={name: fields[name].default for name in (*self.model_files, *self.model_options)})


def model_path(supplies: Supplies, setting: str) -> str:
    return str(cast(ModelFileSupplies, supplies).model_file(setting))


def model_files_of(rule: Rule) -> dict[str, str]:
    return rule.model_files if isinstance(rule, ModelFileFilter) else {}


def torch_models_of(rule: Rule) -> tuple[str, ...]:
    """Return the settings that name a torch model which the rule runs. A model file takes the place of that."""
    return () if model_files_of(rule) else rule.models


def is_missing(library: str) -> bool:
    return library in MODEL_LIBRARIES and find_spec(library) is None
