"""The warnings about a dataset's source files, which its final step gives whether it has shards or not."""

from dj_assets.engine.context import StepContext
from dj_assets.engine.listing import matches_file


def source_warnings(context: StepContext, dataset: str) -> list[str]:
    return [f"{dataset}: {warning}" for warning in context.sources.warnings(dataset)]


def unmatched_file_warnings(context: StepContext, dataset: str, split: str) -> list[str]:
    """Return a warning for each pattern in a split's `files` that matches no file."""
    if context.recipe.datasets[dataset].source is None:  # The dataset that has the source warns of them.
        return []
    files = context.sources.files(dataset)
    return [
        f'{dataset}: "{pattern}", in the split "{split}", matches no file.'
        for pattern in context.recipe.splits(dataset)[split].files
        if not any(matches_file(pattern, file) for file in files)
    ]
