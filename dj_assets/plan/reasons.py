"""Why some pieces of a step had to be computed, judging by the last publication. It looks at no other pieces."""

from collections.abc import Collection

from dj_assets.plan.pieces import Piece
from dj_assets.plan.plan import Plan, code_version
from dj_assets.plan.status import last_publication, why_stale
from dj_assets.plan.step import Merge, Step

NAMES_SHOWN = 3
FIRST = "nothing was published before"


def why_merging(plan: Plan, step: Merge) -> str:
    """Ask beforehand: a publish replaces the note that this goes by."""
    return why_stale(plan, step) if last_publication(plan, step.name) else FIRST


def why_computed(plan: Plan, step: Step, pieces: Collection[Piece]) -> str:
    last = last_publication(plan, step.name)
    if last is None:
        return FIRST
    if step.stage not in last["stages"]:
        return "new in the recipe"
    for above in (step, *reversed(step.ancestors)):
        stages = (last_publication(plan, above.name) or {}).get("stages", {})
        if stages and stages.get(above.stage) != code_version(above):
            return "its settings or code changed" if above is step else f"the settings or code of {above} changed"
    if changes := _file_changes(plan, [piece.unpooled for piece in pieces], is_reader=not step.deps):
        return changes
    if merges := [above for above in step.ancestors if isinstance(above, Merge)]:
        return f"{merges[-1]} or its other inputs changed"
    return "its inputs changed, or a stored file was missing"


def _file_changes(plan: Plan, pieces: Collection[Piece], is_reader: bool) -> str:
    changes: dict[str, dict[str, None]] = {"new": {}, "changed": {}}
    for piece in pieces:
        before = (last_publication(plan, piece.dataset) or {}).get("files", {})
        for span in piece.spans:
            if span.file.name not in before:
                changes["new"][span.file.name] = None
            # The note has one hash for all of a file's ranges, of which other partitions have the rest.
            elif before[span.file.name] != plan.hashes(piece.dataset)[span] if span.is_whole else is_reader:
                changes["changed"][span.file.name] = None
    if not any(changes.values()):
        packed = dict.fromkeys(piece.dataset for piece in pieces if len(piece.spans) > 1 or is_reader)
        changes["deleted"] = dict.fromkeys(name for root in packed for name in _deleted(plan, root))
    return "; ".join(f"{verb}: {_some(list(names))}" for verb, names in changes.items() if names)


def _deleted(plan: Plan, root: str) -> list[str]:
    def find() -> list[str]:
        now = {file.name for file in plan.files(root)}
        return [name for name in (last_publication(plan, root) or {}).get("files", {}) if name not in now]

    return plan.once(("deleted", root), find)


def _some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + f" and {len(names) - NAMES_SHOWN:,} more" * (len(names) > NAMES_SHOWN)
