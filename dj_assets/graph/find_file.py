"""The job that says which partition holds a file, for a source with too many files to list in the UI."""

from itertools import islice

import dagster as dg

from dj_assets.graph.execution import failure
from dj_assets.graph.layout import FIND_FILE, Layout
from dj_assets.graph.samples import plain
from dj_assets.graph.source_metadata import files_by_partition, partitions_by_file
from dj_resources.errors import UserError

MATCHES_SHOWN = 100


def find_file_job(layout: Layout) -> dg.JobDefinition:
    name, glance = layout.names.display_name(FIND_FILE), layout.names.scoped("glance")

    @dg.op(name=f"{name}_search", config_schema={"file": str}, required_resource_keys={glance})
    def search(context: dg.OpExecutionContext) -> None:
        plan, wanted = getattr(context.resources, glance)(), context.op_config["file"]
        lines, errors = [], []
        for dataset in layout.file.recipe.datasets:
            try:
                partitions = partitions_by_file(files_by_partition(layout, plan, dataset))
            except UserError as error:
                errors.append(error)
                continue
            lines += [
                f"{label} is in partition {', '.join(keys)} of {dataset}."
                for label, keys in partitions.items()
                if wanted in label
            ]
        for line in islice(lines, MATCHES_SHOWN):
            context.log.info(plain(line))
        if len(lines) > MATCHES_SHOWN:
            context.log.info(f"{len(lines) - MATCHES_SHOWN:,} more files match. Give more of the path.")
        if errors or not lines:
            raise failure(errors or [UserError(f'No source file has "{wanted}" in its path.')])

    @dg.config_mapping(config_schema={"file": dg.Field(str, description="Any part of the file's path.")})
    def one_setting(config: dict[str, str]) -> dict[str, object]:
        return {"ops": {search.name: {"config": config}}}

    @dg.job(
        name=name,
        description="Says which partition holds a file. In the Launchpad, write `file:` and any part of its path.",
        config=one_setting,
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        search()

    return job
