"""What is stale, and why. Fingerprints say what; a note left by the last publication says why."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dj_assets.plan.plan import Plan, code_version
from dj_assets.plan.step import PieceStep, Step
from dj_assets.store.hashing import hash_json
from dj_assets.store.notes import read_note, write_note
from dj_assets.store.records import record_path


@dataclass(frozen=True)
class Standing:
    fresh: int
    stale: int
    partitions: list[int]
    """Those with a stale piece."""


def standing(plan: Plan, step: Step) -> Standing:
    results = plan.results(step)
    stale = [unit for unit, result in results.items() if result is None]
    partitions = sorted({unit.partition for unit in stale if unit})
    return Standing(len(results) - len(stale), len(stale), partitions)


def _note_path(name: str) -> str:
    return f".work/published/{name}.json"


def _file_hashes(plan: Plan, root: str) -> dict[str, str]:
    ranges = defaultdict(list)
    for piece in plan.pieces(root):
        for span in piece.spans:
            ranges[span.file.name].append(plan.hashes(root)[span])
    return {name: digests[0] if len(digests) == 1 else hash_json(digests) for name, digests in ranges.items()}


def records_of(plan: Plan, steps: Iterable[Step]) -> list[str]:
    """The paths of the records that these steps would look for now."""
    paths = set()
    for step in {each for own in steps for each in (own, *own.checks)}:
        for unit in plan.results(step):
            if fingerprint := plan.fingerprint(step, unit):
                paths.add(record_path(step.stage, fingerprint))
            paths.update(step.side_records(plan, unit))
    return sorted(paths)


def remember_publication(plan: Plan, publish: Step) -> None:
    own = [step for step in (*publish.ancestors, publish) if step.name == publish.name]
    dataset = plan.file.recipe.datasets.get(publish.name)
    note = {
        "stages": {step.stage: code_version(step) for step in own},
        "files": _file_hashes(plan, publish.name) if dataset and dataset.source else {},
        "records": records_of(plan, [*publish.ancestors, publish]),
    }
    write_note(plan.output, _note_path(publish.name), note)


def last_publication(plan: Plan, name: str) -> dict[str, Any] | None:
    return plan.once(("published", name), lambda: read_note(plan.output, _note_path(name)))


def _file_changes(plan: Plan, root: str) -> str:
    before, now = (last_publication(plan, root) or {}).get("files", {}), _file_hashes(plan, root)
    changes = {
        "new": [name for name in now if name not in before],
        "changed": [name for name in now if before.get(name, now[name]) != now[name]],
        "deleted": [name for name in before if name not in now],
    }
    return "; ".join(
        f"{verb}: {', '.join(names[:3])}" + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
        for verb, names in changes.items()
        if names
    )


def why_stale(plan: Plan, step: Step) -> str:
    last = last_publication(plan, step.name)
    if last is None:
        return "not computed yet"
    if step.stage not in last["stages"]:
        return "new in the recipe"
    if last["stages"][step.stage] != code_version(step):
        return "its settings or code changed"
    if waiting := [str(dep) for dep in step.deps if standing(plan, dep).stale]:
        return f"waits for {', '.join(waiting)}"
    roots = [root for above in (*step.ancestors, step) if isinstance(above, PieceStep) for root in above.sources()]
    changes = "; ".join(
        filter(
            None, (_file_changes(plan, root) for root in dict.fromkeys(roots) if plan.file.recipe.datasets[root].source)
        )
    )
    return changes or "its inputs changed, or a stored file is missing"
