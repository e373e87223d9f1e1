"""What each dataset is made from, as far as listings and settings show it. Nothing here reads the store's results."""

from dataclasses import dataclass, field

import xxhash

from dj_assets.engine.listing import NotReady
from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import DatasetStep
from dj_assets.graph.layout import Layout, partition_names
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError


@dataclass
class Sight:
    inputs: dict[str, str] = field(default_factory=dict)
    """A hash for each dataset and blend that can be made. It covers those that it needs."""
    problems: list[str] = field(default_factory=list)


def look(layout: Layout, plan: Plan) -> Sight:
    """A source that is missing or out of reach holds up only what needs it."""
    sight = Sight()
    for name in layout.pipelines:
        needs = [sight.inputs.get(other) for other in layout.file.recipe.needs(name)]
        if not all(needs):
            continue
        try:
            sight.inputs[name] = hash_json([layout.file.content.hex(), needs, _own_inputs(layout, plan, name)])[:16]
        except (UserError, OSError) as error:
            sight.problems.append(str(error) if isinstance(error, NotReady) else f"{name} cannot be made. {error}")
    return sight


def _own_inputs(layout: Layout, plan: Plan, name: str) -> list[str | None]:
    listing, dataset = xxhash.xxh3_128(), layout.file.recipe.datasets.get(name)
    if dataset and dataset.source:
        listing.update(ListingSnapshot.of(plan.sources.files(name)).digest.encode())
        if place := dataset.source.media_folder:
            for entry in sorted(plan.resources.storage.folder(layout.file.locate(place)).walk(lambda _: True)):
                listing.update(f"{entry.path}|{entry.stamp}\n".encode(errors="surrogateescape"))
        if name in layout.named:
            partition_names(plan, name)  # Fails on a file that has no partition.
    # A merge without inputs fetches what the recipe names, such as a vocabulary that is given.
    named = [
        plan.fingerprint(step) if isinstance(step, DatasetStep) and not step.deps else plan.step_fingerprint(step)
        for step in layout.pipelines[name].steps
    ]
    return [listing.hexdigest(), *named]
