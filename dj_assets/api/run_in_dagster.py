"""The part of a run that goes through Dagster, so that its UI shows the run and agrees with the store.

The store is the results saved in the output folder, and it alone decides what is fresh, or up to date. To *sync* is to
make Dagster's database show the same.

Dagster takes a second to import, so it is imported only if there is something to compute or to sync. `sync_note`
records the last sync in a small file, which can be read without Dagster.
"""

from collections.abc import Sequence
from pathlib import Path

from dj_assets.api.errors import raise_failures
from dj_assets.api.home import dagster_home, has_dagster_home
from dj_assets.api.preloading import preload_modules
from dj_assets.api.progress import RunProgress
from dj_assets.engine.head_start import HeadStart
from dj_assets.engine.plan import Plan
from dj_assets.engine.publications import publication_marks
from dj_assets.engine.step import Step
from dj_assets.store.hashing import hash_json
from dj_assets.sync_note import is_synced, remember_sync
from dj_resources.errors import UserError


def run_in_dagster(
    plan: Plan, names: Sequence[str], stale_steps: list[Step], progress: RunProgress, work: HeadStart | None = None
) -> None:
    """Materialize the stale steps of the datasets and blends that `names` lists.

    Those with no stale step are synced, because a dataset can become fresh without any work, as when an edit to the
    recipe is undone. If the steps have been run elsewhere, `work` has what came of them.
    """
    if not stale_steps and not has_dagster_home(plan.recipe_file):
        return
    home = dagster_home(plan.recipe_file)  # This creates the folder if it is missing.

    stale_names = {step.name for step in stale_steps}
    fresh_names = [name for name in names if name not in stale_names]
    needs_sync = bool(fresh_names) and not is_synced(home, plan.recipe_file, _published_state(plan, names))
    if needs_sync:
        _sync(plan, fresh_names, home)

    if stale_steps:
        _materialize(plan, stale_steps, home, progress, work)
    # Of those that were not asked for, Dagster may wrongly show as fresh only the ones that have been built before.
    others = [name for name in plan.recipe.build_order() if name not in names and plan.publications.last_note(name)]
    if others:
        _sync(plan, others, home)
    elif stale_steps or needs_sync:
        remember_sync(home, plan.recipe_file, _published_state(plan, names))


def _sync(plan: Plan, names: Sequence[str], home: Path) -> None:
    from dj_assets.graph.launch import sync_without_run

    sync_without_run(plan, names, home)


def _published_state(plan: Plan, all_names: Sequence[str]) -> str:
    """Return a hash that changes with the recipe's text and with each publication."""
    versions = publication_marks(plan.recipe, plan.store.output, all_names)
    return hash_json([plan.recipe_file.content.hex(), versions])


def _materialize(plan: Plan, steps: list[Step], home: Path, progress: RunProgress, work: HeadStart | None) -> None:
    """Run the steps in Dagster. If any fail, raise one `UserError` that gives each distinct message once.

    Dagster's own messages are used only if no step recorded an error. An error that is a bug is raised as it is.
    """
    preload_modules()
    with work or HeadStart(plan, steps, progress) as head_start:
        from dj_assets.graph.launch import materialize

        dagster_failures = materialize(head_start, steps, home, progress)
    raise_failures(progress.errors)
    if dagster_failures:
        raise UserError("\n".join(dict.fromkeys(dagster_failures)))
