"""Finds out whether an exported file would overwrite something that matters, or be read back as an input."""

import os
import posixpath
import re

from dj_assets.engine.context import StepContext
from dj_assets.engine.listing import list_paths, would_list
from dj_assets.engine.path_patterns import resolve_links
from dj_assets.recipe import DatasetConfig
from dj_assets.values import as_list


class ExportTarget:
    """The place that one dataset is exported to. Each `*_clash` method describes a clash, or returns None."""

    def __init__(self, context: StepContext, dataset: str) -> None:
        self._context = context
        self._dataset = dataset
        config = context.recipe.datasets[dataset].export
        self._location = self._resolve(str(config.file))
        stem, suffix = posixpath.splitext(self._location)
        # With `shard_size` the file is written in numbered parts, and it is not known yet how many.
        if config.shard_size:
            self._written_files = re.compile(rf"{re.escape(stem)}-\d+-of-\d+{re.escape(suffix)}")
            self._example_file = f"{stem}-00-of-01{suffix}"
        else:
            self._written_files = re.compile(re.escape(self._location))
            self._example_file = self._location

    def _resolve(self, path: str) -> str:
        return resolve_links(self._context.recipe_file.locate(path))

    def find_clash(self) -> str | None:
        if os.path.isdir(self._location):
            return f"{self._location} is a folder."
        if clash := self._output_clash():
            return clash
        for name, dataset in self._context.recipe.datasets.items():
            if clash := self._dataset_clash(name, dataset):
                return clash
        return self._blend_clash()

    def _output_clash(self) -> str | None:
        recipe = self._context.recipe
        output = resolve_links(self._context.store.root.location)
        # The output's hidden folders hold the stored results.
        reserved_prefixes = [f"{output}/."]
        reserved_prefixes += [f"{output}/datasets/{name}/" for name in recipe.datasets]
        reserved_prefixes += [f"{output}/blends/{name}/" for name in recipe.blends]
        if self._location.startswith(tuple(reserved_prefixes)):
            return f"{self._location} is among the output's own files."
        return None

    def _dataset_clash(self, name: str, dataset: DatasetConfig) -> str | None:
        context = self._context
        if name != self._dataset and dataset.export.file and self._resolve(dataset.export.file) == self._location:
            return f'"{name}" is exported to the same file.'

        rule_paths = []
        for rule in dataset.rules:
            for setting in rule.files:
                rule_paths += as_list(getattr(rule, setting))
        source_files = context.sources.files(name)
        rule_files = list_paths(context.recipe_file, rule_paths, ("datasets", name, "filter"), context.storage)
        for file in (*source_files, *rule_files):
            if self._written_files.fullmatch(resolve_links(file.folder.locate(file.entry.path))):
                return f"{file.label} is one of the files that the recipe reads, so it is not overwritten."

        input_paths = [*context.recipe.source(name).path, *rule_paths]
        if would_list(context.recipe_file, input_paths, self._example_file, context.storage):
            return f'the next run would read it as one of the files of "{name}".'
        return None

    def _blend_clash(self) -> str | None:
        for name, blend in self._context.recipe.blends.items():
            for _, member, _ in blend.walk(name):
                exclusions_path = member.exclude.file if member.exclude else None
                for path in (member.path, exclusions_path):
                    if path and self._written_files.fullmatch(self._resolve(path)):
                        return f'the blend "{name}" reads {path}, so it is not overwritten.'
        return None
