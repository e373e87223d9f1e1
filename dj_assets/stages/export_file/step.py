"""The step that writes a dataset to a path of the user's choice, outside its versions."""

from __future__ import annotations

import os
import posixpath
import re
from typing import TYPE_CHECKING, Any

from dj_assets.engine.listing import list_paths, would_list
from dj_assets.engine.path_patterns import resolve_links
from dj_assets.engine.step import DatasetStep
from dj_assets.store.hashing import hash_file, hash_json
from dj_assets.store.notes import read_note, write_note
from dj_assets.store.records import Result
from dj_assets.values import listed
from dj_resources.storage import Folder

if TYPE_CHECKING:
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext


class ExportFileStep(DatasetStep):
    """Writes the kept rows to one file, or a numbered few, with the fields that the source gave them.

    Its fact `files` has each one's stamp and hash, by name.
    """

    stage = "file"
    follows_publish = True
    fallback_reason = "the exported file is missing or was edited, or its rows or settings changed"

    def settings(self) -> Any:
        return [self.dataset.export.dump("file", "shard_size"), self.file.recipe.source(self.name).text_field]

    @property
    def _location(self) -> str:
        assert self.dataset.export.file is not None
        return self.file.locate(self.dataset.export.file)

    def folder(self, plan: Plan) -> Folder:
        return plan.storage.folder(posixpath.dirname(self._location))

    def supplies(self, plan: Plan) -> None:
        if fault := self._clash(plan):
            raise self.file.error(f"{fault} Export elsewhere.", "datasets", self.name, "export", "file")

    def _clash(self, plan: Plan) -> str | None:
        recipe, location, is_cut = self.file.recipe, resolve_links(self._location), self.dataset.export.shard_size
        stem, suffix = posixpath.splitext(location)
        ours = re.compile(re.escape(stem) + r"-\d+-of-\d+" * bool(is_cut) + re.escape(suffix))
        if os.path.isdir(location):
            return f"{location} is a folder."
        stored = (
            ".",
            *(f"datasets/{name}/" for name in recipe.datasets),
            *(f"blends/{name}/" for name in recipe.blends),
        )
        if location.startswith(tuple(f"{resolve_links(plan.home.location)}/{start}" for start in stored)):
            return f"{location} is among the output's own files."
        for name, dataset in recipe.datasets.items():
            if (
                name != self.name
                and dataset.export.file
                and resolve_links(self.file.locate(dataset.export.file)) == location
            ):
                return f'"{name}" is exported to the same file.'
            lists = [path for rule in dataset.filter for each in rule.files for path in listed(getattr(rule, each))]
            for file in (*plan.files(name), *list_paths(self.file, lists, ("datasets", name, "filter"), plan.storage)):
                if ours.fullmatch(resolve_links(file.folder.locate(file.entry.path))):
                    return f"{file.label} is one of the files that the recipe reads, so it is not overwritten."
            written = f"{stem}-00-of-01{suffix}" if is_cut else location
            if would_list(self.file, (*recipe.source(name).path, *lists), written, plan.storage):
                return f'the next run would read it as one of the files of "{name}".'
        for name, blend in recipe.blends.items():
            for _, member, _ in blend.walk(name):
                for path in filter(None, (member.path, member.exclude.file if member.exclude else None)):
                    if ours.fullmatch(resolve_links(self.file.locate(path))):
                        return f'the blend "{name}" reads {path}, so it is not overwritten.'
        return None

    def inputs(self, plan: Plan) -> Any:
        plan.require_result(self.deps[1])  # The publication, which fails if a newer run has overtaken this one.
        return [result.table().digest for result in plan.require_all(self.upstream).values()]

    def holds(self, plan: Plan, result: Result) -> bool:
        return all(_is_as_written(self.folder(plan), name, *known) for name, known in result.facts["files"].items())

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.export_file.writer import write_drafts

        folder, (stem, suffix) = self.folder(task.plan), posixpath.splitext(posixpath.basename(self._location))
        drafts, files = write_drafts(task, self, suffix), {}
        width = len(str(len(drafts))) + 1
        for number, draft in enumerate(drafts):
            part = f"-{number:0{width}}-of-{len(drafts):0{width}}" if self.dataset.export.shard_size else ""
            with draft.open("rb") as written:
                digest = hash_file(written)
            folder.adopt(draft, name := stem + part + suffix)
            entry = folder.stat(name)
            files[name] = entry and entry.stamp, digest
        # A glob over the parts must not find those of an earlier run.
        note = f".exported/{hash_json(self.dataset.export.file)}.json"
        for name, known in (read_note(task.output, note) or {}).get("files", {}).items():
            if name not in files and _is_as_written(folder, name, *known):
                folder.remove(name)
        write_note(task.output, note, {"files": files})
        task.result.facts["files"] = files
        task.result.rows = sum(result.rows for result in task.plan.require_all(self.upstream).values())


def _is_as_written(folder: Folder, name: str, stamp: str, digest: str) -> bool:
    entry = folder.stat(name)
    if entry is None or entry.stamp == stamp:
        return entry is not None
    with folder.open(name) as file:
        return hash_file(file) == digest
