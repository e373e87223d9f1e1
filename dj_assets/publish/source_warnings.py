"""The warnings about a dataset's source files, which its final step gives whether it has shards or not."""

from dj_assets.engine.context import StepContext
from dj_assets.engine.listing import matches_file


def source_warnings(context: StepContext, dataset: str) -> list[str]:
    return [f"{dataset}: {warning}" for warning in context.sources.warnings(dataset)]


def unmatched_file_warnings(context: StepContext, dataset: str, split: str) -> list[str]:
    """Return a warning for each pattern in a split's `files` that matches no file."""
    return [f"{dataset}: {message}" for message in describe_unmatched_patterns(context, dataset, split)]


def describe_unmatched_patterns(context: StepContext, dataset: str, split: str) -> list[str]:
    if context.recipe.datasets[dataset].source is None:  # The dataset that has the source warns of them.
        return []
    files = context.sources.files(dataset)
    messages = []
    for pattern in context.recipe.splits(dataset)[split].files:
        if any(matches_file(pattern, file) for file in files):
            continue
        message = f'"{pattern}", in the split "{split}", matches no file.'
        if with_ending := next((file for file in files if matches_file(f"{pattern}.*", file)), None):
            message += f' To match {with_ending.label}, write "{pattern}.*".'
        messages.append(message)
    return messages
