"""What blends add to the graph: other people's datasets, and the check of what is published."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import count

import dagster as dg

from dj_assets.blends.step import BlendPublishStep
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import Step
from dj_assets.graph.checks import report_check
from dj_assets.graph.names import Names
from dj_assets.pipeline import Pipeline
from dj_assets.recipe import RecipeFile
from dj_resources.errors import UserError

VERIFY = "DJ_VERIFY"
VERIFY_DESCRIPTION = (
    "Checksums hold, Energon loads every split, and the mixture is the one asked for. It reads every shard, so it runs"
    f" when it is executed by itself, and in a run that also materializes only if {VERIFY} is set."
)


def _paths(file: RecipeFile, blend: str) -> list[str]:
    members = [member for _, member, _ in file.recipe.blends[blend].walk(blend)]
    paths = [member.path for member in members] + [aux.path or aux.fs_path for m in members for aux in m.aux.values()]
    return list(dict.fromkeys(file.locate(path).rstrip("/") for path in paths if path))


def _externals(file: RecipeFile) -> dict[str, tuple[str, str]]:
    """Each is filed under the first blend that names it, by the last part of its path."""
    found: dict[str, tuple[str, str]] = {}
    for blend in file.recipe.blends:
        for location in _paths(file, blend):
            stem = "source_" + re.sub(r"\W+", "_", location.rpartition("/")[2].removesuffix(".yaml"), flags=re.ASCII)
            choices = ((blend, stem + f"_{number}" * (number > 1)) for number in count(1))
            found.setdefault(location, next(choice for choice in choices if choice not in found.values()))
    return found


def external_assets(file: RecipeFile, names: Names) -> list[dg.AssetSpec]:
    return [
        dg.AssetSpec(
            names.key(blend, stage),
            description="Prepared elsewhere, and read by a blend where it lies.",
            group_name=names.group(blend),
            kinds={"file"},
            metadata={"path": dg.MetadataValue.text(location)},
        )
        for location, (blend, stage) in _externals(file).items()
    ]


def external_keys(step: Step, names: Names) -> list[dg.AssetKey]:
    if not isinstance(step, BlendPublishStep):
        return []
    externals = _externals(step.recipe_file)
    return [names.key(*externals[location]) for location in _paths(step.recipe_file, step.name)]


def verify_checks(file: RecipeFile, names: Names, pipelines: Mapping[str, Pipeline]) -> list[dg.AssetChecksDefinition]:
    """One op for all, so that Energon is imported once and a shard that several share is read once."""
    keys = {names.step_key(pipeline.publish): name for name, pipeline in pipelines.items()}

    @dg.multi_asset_check(
        name=names.scoped("verify"),
        specs=[dg.AssetCheckSpec("verify", asset=key, description=VERIFY_DESCRIPTION) for key in keys],
        can_subset=True,
        required_resource_keys={names.scoped("plan")},
    )
    def verify(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        workers = _workers()
        if not workers and context.job_def.asset_layer.selected_asset_keys:
            context.log.info(f"Not verified, because this run materializes and {VERIFY} is not set.")
            return
        chosen = {check.asset_key for check in context.selected_asset_check_keys}
        plan: Plan = getattr(context.resources, names.scoped("plan"))
        try:
            yield from _results(plan, {key: name for key, name in keys.items() if key in chosen}, workers or 1)
        except UserError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    return [verify]


def verify_if_asked(instance: dg.DagsterInstance, plan: Plan, published: Mapping[dg.AssetKey, str]) -> None:
    """Makes the check for a job that does not have it. `published` has the name of each publish's asset."""
    workers = _workers()
    for result in _results(plan, published, workers) if workers and published else ():
        assert result.asset_key is not None
        report_check(instance, result.asset_key, result)


def _workers() -> int:
    if not (text := os.environ.get(VERIFY) or "0").isdecimal():
        raise dg.Failure(
            f"{VERIFY} is the number of loader workers on all ranks. Set it to 1 or more.", allow_retries=False
        )
    return int(text)


def _results(plan: Plan, keys: Mapping[dg.AssetKey, str], workers: int) -> Iterator[dg.AssetCheckResult]:
    from dj_assets.inspect.verify.findings import verify_published

    findings = verify_published(plan, list(keys.values()), workers)
    for key, name in keys.items():
        found = findings[name]
        lists = {field: dg.MetadataValue.json(getattr(found, field)) for field in ("errors", "warnings", "splits")}
        yield dg.AssetCheckResult(
            asset_key=key,
            check_name="verify",
            passed=not (found.errors or found.warnings),
            severity=dg.AssetCheckSeverity.ERROR if found.errors else dg.AssetCheckSeverity.WARN,
            metadata={
                "version": found.version,
                "files": found.files,
                "bytes": found.bytes,
                "workers": workers,
                **lists,
            },
        )
    if errors := [f"{name}: {error}" for name, found in findings.items() for error in found.errors]:
        raise UserError("\n".join(errors))
