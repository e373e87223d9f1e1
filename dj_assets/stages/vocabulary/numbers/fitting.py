"""Makes the statistics of a table's numbers from the summaries of all pieces, the parts that the source is cut into.

With `keep_ids`, a column that the *previous* vocabulary has statistics for keeps them.
"""

from collections.abc import Sequence

from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.description import BucketedColumn, NumberDescription, StandardizedColumn
from dj_assets.stages.vocabulary.numbers.quantiles import quantile_boundaries
from dj_assets.stages.vocabulary.numbers.summaries import total_counted, total_counts, total_moments
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.records import Result
from dj_resources.errors import UserError


def fit_numbers(
    task: TaskContext, spec: VocabularySpec, summaries: Sequence[Result], previous: NumberDescription
) -> NumberDescription:
    """Return what `vocabulary.json` says of the numbers. It is empty if the recipe asks for nothing."""
    description = NumberDescription()
    if spec.standardized:
        kept = {column["name"]: column for column in previous.get("standardized", [])}
        description["standardized"] = [
            _standardize(spec, summaries, name, kept.get(name)) for name in spec.standardized
        ]
    if spec.buckets:
        kept_buckets = {column["name"]: column for column in previous.get("bucketed", [])}
        description["bucketed"] = [
            _bucket(task, spec, summaries, name, kept_buckets.get(name)) for name in spec.buckets
        ]
    return description


def _standardize(
    spec: VocabularySpec, summaries: Sequence[Result], name: str, previous: StandardizedColumn | None
) -> StandardizedColumn:
    if previous:
        if previous["log"] != spec.standardizes_log:
            raise _changed_error(spec, name, "standardize")
        return previous
    moments = total_moments(summaries, name)
    deviation = moments.standard_deviation()
    return StandardizedColumn(
        name=name,
        log=spec.standardizes_log,
        count=moments.values,
        mean=moments.mean(),
        std=deviation,
        scale=deviation or 1.0,
    )


def _bucket(
    task: TaskContext, spec: VocabularySpec, summaries: Sequence[Result], name: str, previous: BucketedColumn | None
) -> BucketedColumn:
    setting = spec.buckets[name]
    if previous:
        if (previous["quantiles"] or tuple(previous["boundaries"])) != setting:
            raise _changed_error(spec, name, "buckets")
        return previous
    if isinstance(setting, int):
        counts = total_counts(task, spec, summaries, name)
        boundaries = quantile_boundaries(counts, total_counted(summaries, name), bucket_count=setting)
    else:
        boundaries = list(setting)
    return BucketedColumn(
        name=name,
        quantiles=setting if isinstance(setting, int) else None,
        boundaries=boundaries,
        missing=len(boundaries) + 1,
        size=len(boundaries) + 2,
    )


def _changed_error(spec: VocabularySpec, column: str, setting: str) -> UserError:
    cause = f'"{column}" was published with another value of this setting, and keep_ids holds it so.'
    return spec.error(f'{cause} Undo the change, or first run once without "{column}" here.', setting)
