"""Hashes all that each dataset and blend is made from, as far as file listings and settings show it.

Comparing two snapshots is the cheap way to tell that something has changed: it reads no source file and no result.
"""

from dataclasses import dataclass, field

import xxhash

from dj_assets.engine.listing import NotReady
from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import DatasetStep, Step
from dj_assets.graph.structure.partitions import checked_partition_names
from dj_assets.graph.structure.recipe_graph import RecipeGraph, short_hash
from dj_resources.errors import UserError


@dataclass
class InputSnapshot:
    hashes: dict[str, str] = field(default_factory=dict)
    """A hash for each dataset and blend that can be made. It covers the datasets and blends that it is made from."""
    problems: list[str] = field(default_factory=list)
    """An error message for each dataset or blend whose own inputs cannot be read."""


def snapshot_inputs(graph: RecipeGraph, plan: Plan) -> InputSnapshot:
    """Return the present state of the recipe's inputs. A source that cannot be read leaves out only its dependents."""
    snapshot = InputSnapshot()
    for name, pipeline in graph.pipelines.items():
        upstream_hashes = [snapshot.hashes.get(upstream) for upstream in graph.file.recipe.needs(name)]
        if None in upstream_hashes:
            continue
        try:
            direct_inputs = [_hash_listings(graph, plan, name), *(_hash_step(plan, step) for step in pipeline.steps)]
        except NotReady as error:
            snapshot.problems.append(str(error))
        except (UserError, OSError) as error:
            snapshot.problems.append(f"{name} cannot be made. {error}")
        else:
            snapshot.hashes[name] = short_hash([graph.file.content.hex(), upstream_hashes, direct_inputs])
    return snapshot


def _hash_listings(graph: RecipeGraph, plan: Plan, name: str) -> str:
    """Return a hash of the names and stamps of a dataset's source files, and of the files that its steps watch.

    A file's stamp is a string from the listing that changes whenever its content may have changed.
    """
    digest = xxhash.xxh3_128()
    if graph.has_source_files(name):
        digest.update(ListingSnapshot.of(plan.sources.files(name)).digest.encode())
    for step in graph.pipelines[name].steps:
        for location in step.watched_folders():
            folder = plan.resources.storage.folder(location)
            for entry in sorted(folder.walk(lambda _: True)):
                digest.update(f"{entry.path}|{entry.stamp}\n".encode(errors="surrogateescape"))
    if name in graph.partitions.named_schemes:
        checked_partition_names(plan, name)  # A file that cannot be given a partition is a problem too.
    return digest.hexdigest()


def _hash_step(plan: Plan, step: Step) -> str | None:
    """Return a hash of a step's code and settings, and of the word lists and models that they name."""
    if isinstance(step, DatasetStep) and not step.deps:
        # All its inputs come from outside the output folder, such as a file that the recipe names.
        return plan.fingerprint(step)
    return plan.step_fingerprint(step)
