"""A dataset's checks, as asset checks of its `publish`. They are made in that asset, just before it publishes."""

import inspect

import dagster as dg

from dj_assets.graph.markdown import escaped
from dj_assets.publish.checks import Check, CheckResult


def check_spec(check: Check, asset: dg.AssetKey) -> dg.AssetCheckSpec:
    bound = {check.bound: getattr(check.settings, check.bound)} if check.bound else {}
    description = inspect.cleandoc(check.__doc__ or "") + " A failure stops publication." * check.blocks
    return dg.AssetCheckSpec(check.name, asset=asset, description=description, blocking=check.blocks, metadata=bound)


def report_check(instance: dg.DagsterInstance, asset: dg.AssetKey, result: dg.AssetCheckResult) -> None:
    """For a check that is made outside its own op: in another asset's, or in the catch-up job."""
    assert result.check_name is not None
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(
            asset,
            result.check_name,
            result.passed,
            result.metadata,
            severity=result.severity,
            description=result.description,
        )
    )


def check_result(check: Check, verdict: CheckResult) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=check.name,
        passed=verdict.passed,
        severity=dg.AssetCheckSeverity.ERROR if check.blocks else dg.AssetCheckSeverity.WARN,
        description=escaped(verdict.finding[0].upper() + verdict.finding[1:]),
        metadata=verdict.figures,
    )
