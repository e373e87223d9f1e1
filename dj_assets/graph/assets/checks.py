"""Shows a dataset's checks as asset checks of its `publish` or `finish` asset, whose op evaluates them first."""

import inspect

import dagster as dg

from dj_assets.engine.step import Step
from dj_assets.graph.metadata.escaping import escape_markdown
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.publish.checks import Check, CheckResult, checks_of


def checks_of_step(graph: RecipeGraph, step: Step) -> list[Check]:
    """Return the dataset's checks if this is its final step. No other step has any."""
    pipeline = graph.pipelines[step.name]
    return checks_of(pipeline.final) if step is pipeline.final else []


def asset_check_spec(check: Check, asset: dg.AssetKey) -> dg.AssetCheckSpec:
    description = inspect.cleandoc(check.__doc__ or "")
    if check.blocks:
        has_shards = check.final_step.dataset.shards is not None
        description += " A failure stops publication." if has_shards else " A failure fails the run."
    # `bound` is the name of the setting that holds the check's limit, if it has one.
    metadata = {check.bound: getattr(check.settings, check.bound)} if check.bound else {}
    return dg.AssetCheckSpec(check.name, asset=asset, description=description, blocking=check.blocks, metadata=metadata)


def asset_check_result(check: Check, result: CheckResult) -> dg.AssetCheckResult:
    sentence = result.finding[0].upper() + result.finding[1:]
    return dg.AssetCheckResult(
        check_name=check.name,
        passed=result.passed,
        severity=dg.AssetCheckSeverity.ERROR if check.blocks else dg.AssetCheckSeverity.WARN,
        description=escape_markdown(sentence),
        metadata=result.figures,
    )


def report_check_without_run(instance: dg.DagsterInstance, asset: dg.AssetKey, result: dg.AssetCheckResult) -> None:
    """Report a check that was evaluated outside its own op: by another asset's op, or by the catch-up job."""
    assert result.check_name is not None
    evaluation = dg.AssetCheckEvaluation(
        asset,
        result.check_name,
        result.passed,
        result.metadata,
        severity=result.severity,
        description=result.description,
    )
    instance.report_runless_asset_event(evaluation)
