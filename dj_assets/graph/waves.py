"""Turns what is stale into the runs that can start now. When those have ended, the store is asked again.

On one machine a run takes every step that it can, in all partitions, and reuses what is fresh. On a cluster each run
has a few partitions. Asking again is then what keeps a merge from making all partitions stale: it is only after it
that one can tell which are.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.graph.layout import Layout, Scheme

StaleWork = Mapping[Step, Collection[str]]
"""The steps that are stale, each after its inputs, with their stale partitions. A merge has none."""


@dataclass
class Launch:
    scheme: Scheme
    steps: list[Step]
    keys: Sequence[str] = field(default_factory=list)
    """The partitions, which follow one another. With none, it is all of them."""


def whole_runs(layout: Layout, stale: Collection[Step], held: Collection[Step] = ()) -> list[Launch]:
    """A run for each kind of partitions, with all the steps that need no other run first."""
    batches: dict[Scheme, list[Step]] = {}
    for step in stale:
        batch = batches.get(layout.scheme(step), [])
        if step not in held and all(above in batch for above in _waits(step, stale)):
            batches[layout.scheme(step)] = [*batch, step]
    return [Launch(scheme, steps) for scheme, steps in batches.items()]


def next_wave(
    layout: Layout, stale: StaleWork, keys: Mapping[Scheme, Sequence[str]], held: Collection[Step] = ()
) -> list[Launch]:
    """`held` steps are left out, and with them all that waits for them."""
    if not layout.is_spread:
        return whole_runs(layout, stale, held)
    launches = [run for chain in _chains(layout, stale, held) for run in _runs(layout, chain, stale, keys)]
    taken = {step for launch in launches for step in launch.steps}
    for step in stale:
        if step in taken or step in held or not taken.issuperset(waits := _waits(step, stale)):
            continue
        [launch, *others] = [each for each in launches if set(waits) & set(each.steps)]
        if not others and isinstance(step, DatasetStep) and not launch.keys and layout.scheme(step) == launch.scheme:
            launch.steps.append(step)
            taken.add(step)
    return launches


def _waits(step: Step, stale: Collection[Step]) -> list[Step]:
    return [above for above in step.ancestors if above in stale]


def _chains(layout: Layout, stale: StaleWork, held: Collection[Step]) -> list[list[Step]]:
    """Each starts with a step whose inputs are fresh, and goes on while a partition needs only itself."""
    chains: list[list[Step]] = []
    for step in (step for step in stale if step not in held):
        if not (waits := _waits(step, stale)):
            chains.append([step])
            continue
        chain = next((chain for chain in chains if set(waits) <= set(chain)), [])
        if (
            chain
            and all(isinstance(each, PieceStep) for each in (step, chain[0]))
            and layout.scheme(step) == layout.scheme(chain[0])
            and layout.pool(step) == layout.pool(chain[0])  # A GPU is held by the run.
        ):
            chain.append(step)
    return chains


def _runs(
    layout: Layout, chain: list[Step], stale: StaleWork, keys: Mapping[Scheme, Sequence[str]]
) -> Iterator[Launch]:
    scheme = layout.scheme(chain[0])
    if isinstance(chain[0], DatasetStep):
        yield Launch(scheme, chain)
        return
    wanted = {key for step in chain for key in stale[step]}
    places = [place for place, key in enumerate(keys[scheme]) if key in wanted]
    for first, last in _ranges(places, layout.policy.max_partitions_per_run):
        span = keys[scheme][first : last + 1]
        yield Launch(scheme, [step for step in chain if any(key in stale[step] for key in span)], span)


def _ranges(places: Sequence[int], longest: int | None) -> list[tuple[int, int]]:
    """The first and the last of each stretch of neighbours."""
    ranges: list[tuple[int, int]] = []
    for place in places:
        if ranges and place == ranges[-1][1] + 1 and place - ranges[-1][0] != longest:
            ranges[-1] = (ranges[-1][0], place)
        else:
            ranges.append((place, place))
    return ranges
