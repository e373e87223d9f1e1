"""What the UI says about an asset before it has run. Descriptions are Markdown, so users' text is escaped."""

import inspect
import re

from dj_assets.plan.step import Step

KINDS = {
    "ingest": ("polars",),
    "pool": ("polars",),
    "filter": ("polars",),
    "dedup": ("polars",),
    "vocabulary": ("numpy",),
    "shards": ("webdataset",),
    "export": ("webdataset",),
    "publish": ("energon",),
    "file": ("file",),
}
STORES = {"gs": "gcs", "gcs": "gcs", "s3": "s3"}


def escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|~#!&@$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def describe(step: Step) -> str:
    summary = " ".join(inspect.cleandoc(step.__doc__ or "").partition("\n\n")[0].split())
    dataset = step.file.recipe.datasets.get(step.name)
    if dataset and step.stage == "filter":
        return f"{summary}\n\n" + "\n".join(f"1. {escaped(rule.name)}" for rule in dataset.filter)
    if dataset and dataset.dedup and step.stage == "dedup_summary":
        return f"{summary} The method is `{dataset.dedup.name}`."
    return summary + "".join(f" The model is {escaped(name)}." for name in step.models)


def kinds(step: Step) -> set[str]:
    served = any(step.file.recipe.models[name].url for name in step.models)
    return {*KINDS.get(step.stage.partition("_")[0], ()), *["pytorch"] * step.runs_torch, *["llm"] * served}


def source_kinds(paths: tuple[str, ...]) -> set[str]:
    return {STORES.get(path.partition("://")[0], "file") for path in paths}
