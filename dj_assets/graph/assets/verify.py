"""The asset check `verify` on each `publish`, which does what `dj-assets verify` does.

It tests the published files' checksums, loads them with Energon, the trainers' data loader, and measures each blend's
mixture. An argument called `names` holds names of datasets and blends.
"""

import os
from collections.abc import Iterator, Sequence

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.graph.assets.checks import report_check_without_run
from dj_assets.graph.compat.definitions import assets_in_job
from dj_assets.graph.resources import PLAN, get_plan
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_resources.errors import UserError

CHECK_NAME = "verify"
WORKERS_VARIABLE = "DJ_VERIFY"
"""The environment variable that asks for the check after each publish. Its value is the number of loader workers."""
DESCRIPTION = (
    "Checksums hold, Energon loads every split, and the mixture is the one asked for. It reads every shard, so it runs"
    f" when it is executed by itself, and in a run that also materializes only if {WORKERS_VARIABLE} is set."
)


def verify_checks(graph: RecipeGraph) -> list[dg.AssetChecksDefinition]:
    """Return the checks of all that is published as one op, which imports Energon and reads each shard only once."""
    publish_keys = {name: _publish_key(graph, name) for name, pipeline in graph.pipelines.items() if pipeline.publish}
    if not publish_keys:
        return []

    @dg.multi_asset_check(
        name=graph.names.scoped(CHECK_NAME),
        specs=[dg.AssetCheckSpec(CHECK_NAME, asset=key, description=DESCRIPTION) for key in publish_keys.values()],
        can_subset=True,
        required_resource_keys={graph.names.scoped(PLAN)},
    )
    def verify(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        workers = _requested_workers()
        if not workers and assets_in_job(context.job_def):
            context.log.info(f"Not verified, because this run materializes and {WORKERS_VARIABLE} is not set.")
            return
        selected_keys = {check.asset_key for check in context.selected_asset_check_keys}
        names = [name for name, key in publish_keys.items() if key in selected_keys]
        try:
            yield from _verify(graph, get_plan(context, graph), names, workers or 1)
        except UserError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    return [verify]


def verify_if_requested(instance: dg.DagsterInstance, graph: RecipeGraph, plan: Plan, names: Sequence[str]) -> None:
    """Verify the named datasets and blends if the environment asks for it, in a job that does not have the check."""
    workers = _requested_workers()
    if not workers or not names:
        return
    for result in _verify(graph, plan, names, workers):
        assert result.asset_key is not None
        report_check_without_run(instance, result.asset_key, result)


def _publish_key(graph: RecipeGraph, name: str) -> dg.AssetKey:
    return graph.names.step_key(graph.pipelines[name].final)


def _requested_workers() -> int:
    """Return the number of loader workers to verify for, or 0 if the environment does not ask for the check."""
    text = os.environ.get(WORKERS_VARIABLE) or "0"
    if not text.isdecimal():
        message = f"{WORKERS_VARIABLE} is the number of loader workers on all ranks. Set it to 1 or more."
        raise dg.Failure(message, allow_retries=False)
    return int(text)


def _verify(graph: RecipeGraph, plan: Plan, names: Sequence[str], workers: int) -> Iterator[dg.AssetCheckResult]:
    """Yield a result for each name, and then raise a `UserError` if any of them has errors."""
    from dj_assets.inspect.verify.findings import verify_published

    findings_by_name = verify_published(plan, list(names), workers)
    errors = []
    for name in names:
        findings = findings_by_name[name]
        errors += [f"{name}: {error}" for error in findings.errors]
        yield dg.AssetCheckResult(
            asset_key=_publish_key(graph, name),
            check_name=CHECK_NAME,
            passed=not findings.errors and not findings.warnings,
            severity=dg.AssetCheckSeverity.ERROR if findings.errors else dg.AssetCheckSeverity.WARN,
            metadata={
                "version": findings.version,
                "files": findings.files,
                "bytes": findings.bytes,
                "workers": workers,
                "errors": dg.MetadataValue.json(findings.errors),
                "warnings": dg.MetadataValue.json(findings.warnings),
                "splits": dg.MetadataValue.json(findings.splits),
            },
        )
    if errors:
        raise UserError("\n".join(errors))
