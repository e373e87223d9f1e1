"""What `dj-assets run` prints at its end: each step's counts, its use of language models, and where the output is.

A *pipeline* is the steps of one dataset, or of one blend, which is a mixture of datasets. Its output is a *version*, a
folder that never changes, and the *pointer* `<name>.yaml`, which names that folder. Trainers open the pointer with the
Energon data loader, whose word for such a file is "metadataset".

The counts "computed" and "reused" are of stored results: one for each piece of the source, or one in all for a step
that works on the whole dataset. The rows that the table calls "set aside" are `rejected` in the JSON.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from dj_assets.cli.messages import print_result, print_warning
from dj_assets.cli.terminal import print_table, short_path
from dj_assets.engine.origins import OriginStep
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.step import Step
from dj_assets.pipeline import Pipeline
from dj_assets.publish.checks import Check, evaluate_checks
from dj_assets.publish.facts import PublishFacts
from dj_assets.store.pointer import pointer_path
from dj_resources.control_codes import printable


class RunSummary:
    """The summary of a run. If it failed, the summary has the datasets and blends that were published all the same."""

    def __init__(self, plan: Plan, pipelines: Mapping[str, Pipeline], outcomes: Mapping[str, StepOutcome]) -> None:
        """`outcomes` has the outcome of each step that succeeded, by the step's name, such as `web/filter`."""
        self._plan = plan
        self._outcomes = outcomes
        self._pipelines = {name: pipeline for name, pipeline in pipelines.items() if str(pipeline.final) in outcomes}
        self._unfinished = [name for name, pipeline in pipelines.items() if str(pipeline.last) not in outcomes]

    @property
    def has_output(self) -> bool:
        return bool(self._pipelines) or not self._unfinished

    def print_json(self) -> None:
        unfinished = {"unfinished": self._unfinished} if self._unfinished else {}
        print(json.dumps(self._describe_run() | unfinished))

    def print_tables(self) -> None:
        print()
        self._print_steps()
        self._print_model_usage()
        if self._plan.recipe_file.trial:  # A run with --limit, which publishes nothing.
            self._print_trial_commands()
        else:
            self._print_versions()
            self._print_datasets_without_shards()
            self._print_exported_files()
        if self._unfinished:
            print_result(f"Not finished: {', '.join(self._unfinished)}.")
            print()

    def print_warnings(self, checks: Sequence[Check]) -> None:
        """Print the warnings of every step that succeeded, and those of the checks that a published dataset fails."""
        for outcome in self._outcomes.values():
            for warning in outcome.warnings:
                print_warning(warning)
        published_checks = [check for check in checks if check.dataset in self._pipelines]
        for check, verdict in evaluate_checks(self._plan, published_checks, unattended=False):
            if not verdict.passed:
                print_warning(f"{check.dataset}: the check {check.name} failed: {verdict.finding}")

    def _finished_steps(self, pipeline: Pipeline) -> list[Step]:
        return [step for step in pipeline.steps if str(step) in self._outcomes]

    def _outcome(self, step: Step) -> StepOutcome:
        return self._outcomes[str(step)]

    # The summary as JSON.

    def _describe_run(self) -> dict[str, Any]:
        sections: dict[str, Any] = {"datasets": {}, "blends": {}}
        for name, pipeline in self._pipelines.items():
            sections[pipeline.section][name] = self._describe_pipeline(name, pipeline)
        return sections

    def _describe_pipeline(self, name: str, pipeline: Pipeline) -> dict[str, Any]:
        description: dict[str, Any] = {"path": None, "metadataset": None, "splits": {}}
        if pipeline.publish:
            output = self._plan.store.output
            publication = self._outcome(pipeline.publish).dataset_result.facts_as(PublishFacts)
            description["path"] = short_path(output.locate(publication["version"]))  # The version's folder.
            description["metadataset"] = short_path(output.locate(pointer_path(name)))
            description["splits"] = publication["splits"]
            if "groups" in publication:
                description["groups"] = publication["groups"]
        description["stages"] = {step.stage: self._describe_step(step) for step in self._finished_steps(pipeline)}
        if files := self._exported_files(pipeline):
            description["files"] = files
        return description

    def _describe_step(self, step: Step) -> dict[str, Any]:
        outcome = self._outcome(step)
        description = asdict(outcome.counts())
        if outcome.usage:
            description["usage"] = outcome.usage._asdict()
        return description

    def _exported_files(self, pipeline: Pipeline) -> list[str]:
        """Return the paths of the files that `export.file` asks for, if the recipe has that setting."""
        step = pipeline.last  # The step that writes them follows `pipeline.final`, which is otherwise the last.
        if str(step) not in self._outcomes:
            return []
        result = self._outcome(step).dataset_result
        return [short_path(location) for location in step.exported_files(self._plan.context(step), result)]

    # The summary for people. Each part ends with an empty line.

    def _print_steps(self) -> None:
        rows: list[list[str | int]] = []
        for name, pipeline in self._pipelines.items():
            for step in self._finished_steps(pipeline):
                counts = self._outcome(step).counts()
                name_cell = name if step is pipeline.steps[0] else ""
                row_cells: list[str | int] = ["", "", ""]
                if step in pipeline.row_steps:  # Other steps, such as a merge or a publish, pass no rows on.
                    row_cells = [self._rows_in(step), counts.rows, counts.rejected]
                rows.append([name_cell, step.stage, *row_cells, counts.computed, counts.reused])
        print_table(["name", "stage", "rows in", "rows out", "set aside", "computed", "reused"], rows)
        print()

    def _rows_in(self, step: Step) -> int:
        if isinstance(step, OriginStep):  # It reads files or several datasets, so it has no single upstream step.
            counts = self._outcome(step).counts()
            return counts.rows + counts.rejected
        return self._outcome(step.upstream).counts().rows

    def _print_model_usage(self) -> None:
        lines = []
        for step_name, outcome in self._outcomes.items():
            if outcome.usage and outcome.usage.requests:
                lines.append(f"{step_name} spent {outcome.usage}.")
        if lines:
            print_result("\n".join(lines))
            print()

    def _print_trial_commands(self) -> None:
        print_result("This was a trial, so nothing is published. Its rows:")
        print_result("\n".join(f"  {pipeline.final.show_command}" for pipeline in self._pipelines.values()))
        print()

    def _print_versions(self) -> None:
        rows = []
        for section in self._describe_run().values():
            for entry in section.values():
                split_sizes = [f"{split} {counts['rows']:,}" for split, counts in entry["splits"].items()]
                if groups := entry.get("groups"):
                    split_sizes.append(f"in {len(groups):,} {'group' if len(groups) == 1 else 'groups'}")
                if entry["path"]:
                    rows.append([entry["metadataset"], entry["path"], ", ".join(split_sizes)])
        if rows:
            print_table(["output", "version", "rows"], rows)
            print()

    def _print_datasets_without_shards(self) -> None:
        lines = []
        for name, pipeline in self._pipelines.items():
            if not pipeline.publish:
                rows = self._outcome(pipeline.final).dataset_result.rows
                noun = "row" if rows == 1 else "rows"
                lines.append(f"{name} has {rows:,} {noun} and no shards: {pipeline.final.show_command}")
        if lines:
            print_result("\n".join(lines))
            print()

    def _print_exported_files(self) -> None:
        for name, pipeline in self._pipelines.items():
            files = self._exported_files(pipeline)
            if not files:
                continue
            others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
            print_result(printable(f"The rows of {name} are in {files[0]}{others}."))
            print()
