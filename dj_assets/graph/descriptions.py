"""What the UI says about an asset before it has run. Descriptions are Markdown, so users' text is escaped."""

import inspect

from dj_assets.engine.reasons import first_few
from dj_assets.engine.step import Step
from dj_assets.graph.layout import Layout, Scheme
from dj_assets.graph.markdown import escaped

NAMES_SHOWN = 10
STORES = {"gs": "gcs", "gcs": "gcs", "s3": "s3"}


def describe_recipe(layout: Layout) -> str:
    return f"the recipe {escaped(layout.file.path.name)} ({escaped(first_few(layout.pipelines, NAMES_SHOWN))})"


def describe_job(layout: Layout, scheme: Scheme) -> str:
    if scheme:
        part = f"The assets that have the partitions of {escaped(scheme)}, in"
    else:
        part = "The assets with numbered partitions or none, in" if layout.named else "All assets of"
    # A backfill of a job gives each run all of its assets, merges included.
    warning = " It is for the sensor's runs: do not backfill it." if layout.is_spread else ""
    return f"{part} {describe_recipe(layout)}.{warning} To run just what is stale, use the job `{layout.catch_up_job}`."


def describe_source(layout: Layout, has_files: bool) -> str:
    what = "The files that the dataset is read from" if has_files else "The data and the settings that it is made from"
    return f"{what}. Its metadata says what is stale, and why.\n\n{_how_to_catch_up(layout)} Observe looks again now."


def describe(layout: Layout, step: Step) -> str:
    source = layout.source_key(step.name).to_user_string()
    return f"{_describe_step(step)}\n\n{_how_to_catch_up(layout)} `{source}` says what is stale, and why."


def _how_to_catch_up(layout: Layout) -> str:
    return f"To bring all that is unsynced up to date, launch the job `{layout.catch_up_job}`."


def _describe_step(step: Step) -> str:
    summary = " ".join(inspect.cleandoc(step.__doc__ or "").partition("\n\n")[0].split())
    if rules := step.rule_names():
        return f"{summary}\n\n" + "\n".join(f"1. {escaped(rule)}" for rule in rules)
    if method := step.method():
        return f"{summary} The method is `{method}`."
    return summary + "".join(f" The model is {escaped(name)}." for name in step.models)


def kinds(step: Step) -> set[str]:
    served = any(step.recipe.models[name].url for name in step.models)
    return {*step.kinds, *["pytorch"] * step.runs_torch, *["llm"] * served}


def source_kinds(paths: tuple[str, ...]) -> set[str]:
    return {STORES.get(path.partition("://")[0], "file") for path in paths}
