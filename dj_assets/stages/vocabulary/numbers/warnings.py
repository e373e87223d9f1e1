"""Words what a user should know about a vocabulary's statistics."""

from dj_assets.stages.vocabulary.description import NumberDescription


def describe_useless_columns(description: NumberDescription, splits: str) -> list[str]:
    """Describe each column whose statistics tell no rows apart. `splits` names those that they were learnt from."""
    findings = []
    for column in description.get("standardized", []):
        if column["count"] == 0:
            findings.append(f'"{column["name"]}" has no numbers in {splits}, so it is given mean 0 and scale 1.')
        elif column["std"] == 0:
            findings.append(f'"{column["name"]}" has only one value in {splits}, so it is centred and not scaled.')
    for bucketed in description.get("bucketed", []):
        if not bucketed["boundaries"]:
            findings.append(
                f'"{bucketed["name"]}" gets only one bucket, since its quantiles in {splits} do not differ.'
                " List its boundaries under vocabulary.buckets."
            )
    return findings


def changed_numbers(old: NumberDescription, new: NumberDescription) -> list[str]:
    """Return the names of the numeric columns that both vocabularies have statistics for, and encode differently."""
    scales = {
        column["name"]: (column["log"], column["mean"], column["scale"]) for column in old.get("standardized", [])
    }
    boundaries = {column["name"]: column["boundaries"] for column in old.get("bucketed", [])}
    changed = []
    for column in new.get("standardized", []):
        if column["name"] in scales and scales[column["name"]] != (column["log"], column["mean"], column["scale"]):
            changed.append(column["name"])
    for bucketed in new.get("bucketed", []):
        if boundaries.get(bucketed["name"], bucketed["boundaries"]) != bucketed["boundaries"]:
            changed.append(bucketed["name"])
    return list(dict.fromkeys(changed))


def added_or_removed_numbers(old: NumberDescription, new: NumberDescription) -> list[str]:
    """Return the names of the numeric columns that only one of two vocabularies standardizes, or has buckets for."""
    standardized = [{column["name"] for column in each.get("standardized", [])} for each in (old, new)]
    bucketed = [{column["name"] for column in each.get("bucketed", [])} for each in (old, new)]
    return sorted((standardized[0] ^ standardized[1]) | (bucketed[0] ^ bucketed[1]))
