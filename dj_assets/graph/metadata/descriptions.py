"""What the UI says about assets and jobs before anything has run: their descriptions, in Markdown, and their icons."""

import inspect
from collections.abc import Iterable

from dj_assets.engine.reasons import first_few
from dj_assets.engine.step import Step
from dj_assets.graph.metadata.escaping import escape_markdown
from dj_assets.graph.structure.names import key_as_text
from dj_assets.graph.structure.partitions import PartitionScheme
from dj_assets.graph.structure.recipe_graph import RecipeGraph

NAMES_SHOWN = 10
KIND_BY_PROTOCOL = {"gs": "gcs", "gcs": "gcs", "s3": "s3"}
"""A "kind" is Dagster's word for a label on an asset that the UI shows as an icon."""


def describe_recipe(graph: RecipeGraph) -> str:
    """Return a phrase such as "the recipe recipe.yaml (web, books)", for use in a sentence."""
    file_name = escape_markdown(graph.file.path.name)
    contents = escape_markdown(first_few(graph.pipelines, NAMES_SHOWN))
    return f"the recipe {file_name} ({contents})"


def describe_materialize_job(graph: RecipeGraph, scheme: PartitionScheme) -> str:
    """`scheme` is the dataset whose `partition_by` names the job's partitions, or None if they are numbered."""
    recipe = describe_recipe(graph)
    if scheme:
        sentences = [f"The assets that have the partitions of {escape_markdown(scheme)}, in {recipe}."]
    elif graph.partitions.named_schemes:
        sentences = [f"The assets with numbered partitions or none, in {recipe}."]
    else:
        sentences = [f"All assets of {recipe}."]
    if graph.is_distributed:
        # A backfill of a job gives every run all the job's assets, including those that need the whole dataset.
        sentences.append("It is for the sensor's runs: do not backfill it.")
    sentences.append(f"To run just what is stale, use the job `{graph.names.catch_up_job}`.")
    return " ".join(sentences)


def describe_source_asset(graph: RecipeGraph, name: str) -> str:
    if graph.has_source_files(name):
        subject = "The files that the dataset is read from"
    else:
        subject = "The data and the settings that it is made from"
    return f"{subject}. Its metadata says what is stale, and why.\n\n{_how_to_catch_up(graph)} Observe looks again now."


def describe_step_asset(graph: RecipeGraph, step: Step) -> str:
    source = key_as_text(graph.source_key(step.name))
    return f"{_describe_step(step)}\n\n{_how_to_catch_up(graph)} `{source}` says what is stale, and why."


def step_kinds(step: Step) -> set[str]:
    """Return the technologies whose icons the UI shows on a step's asset."""
    kinds = set(step.asset_kinds)
    if step.runs_torch:
        kinds.add("pytorch")
    if any(step.recipe.models[name].url for name in step.models):
        kinds.add("llm")
    return kinds


def source_kinds(paths: Iterable[str]) -> set[str]:
    """Return the kinds of storage that these paths are on, whose icons the UI shows on the source asset."""
    protocols = (path.partition("://")[0] for path in paths)
    return {KIND_BY_PROTOCOL.get(protocol, "file") for protocol in protocols}


def _how_to_catch_up(graph: RecipeGraph) -> str:
    return f"To bring all that is unsynced up to date, launch the job `{graph.names.catch_up_job}`."


def _describe_step(step: Step) -> str:
    """Return the first paragraph of the step's docstring, followed by its cleaners and filters, method or models."""
    first_paragraph = inspect.cleandoc(step.__doc__ or "").partition("\n\n")[0]
    summary = " ".join(first_paragraph.split())
    if rule_names := step.rule_names():
        numbered_list = "\n".join(f"1. {escape_markdown(name)}" for name in rule_names)
        return f"{summary}\n\n{numbered_list}"
    if method := step.method():
        return f"{summary} The method is `{method}`."
    model_sentences = [f"The model is {escape_markdown(name)}." for name in step.models]
    return " ".join([summary, *model_sentences])
