"""Turns a blend's weights, temperature and budget into the numbers that the data loader Energon is given.

The recipe's weights may be shares of tokens or bytes, but Energon draws samples, so they are converted by each member's
measured size. A budget then turns shares into repetitions. Each result becomes the `factor` of a leaf, which is a
dataset or a join.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from dj_assets.blends.mixture import Leaf, Mixture
from dj_assets.recipe import Member
from dj_assets.recipe.member_settings import Budget
from dj_assets.settings import RecipeError

SMALLEST_WEIGHT = 1e-30
"""Energon keeps weights as float32, in which a much smaller one would be zero."""
ROUNDING_TOLERANCE = 1e-9
"""The fraction by which a sum of repetitions may exceed `max_repetitions`, to allow for floating-point error."""


def mix_by_weight(blend: Member, parts: Sequence[Mixture]) -> Mixture:
    """Combine the members of a `blend`. `parts` has each of them, flattened already."""
    weights = _weights_with_temperature(blend, parts)
    largest_weight = max(weights)
    draw_rates = []
    for weight, part in zip(weights, parts, strict=True):
        average_sample_size = sum(leaf.factor * leaf.size(blend.unit) / leaf.samples for leaf in part.leaves)
        # Dividing by the largest weight keeps the sum below from overflowing.
        draw_rates.append(weight / largest_weight / average_sample_size)

    total_rate = sum(draw_rates)
    leaves = []
    for rate, part in zip(draw_rates, parts, strict=True):
        leaves += part.scaled_leaves(rate / total_rate)
    for leaf in leaves:
        if leaf.factor < SMALLEST_WEIGHT:
            message = f"the weight of {leaf.label} comes to 0. Raise it or the temperature, or remove it."
            raise leaf.location.error(message)

    if blend.budget:
        return Mixture("blend_epochized", _apply_budget(leaves, blend.budget))
    return Mixture("blend", leaves)


def _weights_with_temperature(blend: Member, parts: Sequence[Mixture]) -> list[float]:
    """Return each member's weight, times its relative size to the power of 1 / temperature if the blend has one."""
    weights = [member.weight for member in blend.blend]
    if not blend.temperature:
        return weights
    sizes = [_total_size(part, blend.unit) for part in parts]
    largest_size = max(sizes)
    exponent = 1 / blend.temperature
    return [weight * (size / largest_size) ** exponent for weight, size in zip(weights, sizes, strict=True)]


def _total_size(mixture: Mixture, unit: str) -> int:
    return sum(leaf.size(unit) for leaf in mixture.leaves)


def _apply_budget(leaves: Sequence[Leaf], budget: Budget) -> list[Leaf]:
    """Return the leaves with repetitions in place of shares, such that one epoch is as large as the budget.

    Leaves with the same samples, such as a dataset that comes through two inner blends, form a stock. A stock counts as
    one against `max_repetitions`.
    """
    stocks = [_stock_of(leaf) for leaf in leaves]
    sizes = {stock: leaf.size(budget.unit) for stock, leaf in zip(stocks, leaves, strict=True)}
    rates: dict[Hashable, float] = defaultdict(float)
    for stock, leaf in zip(stocks, leaves, strict=True):
        if leaf.shuffle_multiplier not in (1, None):
            message = "shuffle_over_epochs_multiplier would lengthen the epoch past its budget. Remove it."
            raise leaf.location.error(message)
        rates[stock] += leaf.factor / leaf.samples

    cap = budget.max_repetitions or math.inf
    _refuse_unreachable_budget(budget, cap, total_size=sum(sizes.values()))
    repetitions = _share_out_budget(budget.amount, cap, rates, sizes)
    repeated_leaves = []
    for stock, leaf in zip(stocks, leaves, strict=True):
        leaf_repetitions = repetitions[stock] * leaf.factor / leaf.samples / rates[stock]
        repeated_leaves.append(replace(leaf, factor=leaf_repetitions))
    _refuse_overlaps_above_cap(repeated_leaves, cap)
    return repeated_leaves


def _stock_of(leaf: Leaf) -> Hashable:
    samples = tuple(leaf.selection.ranges) if leaf.selection else leaf.samples
    return leaf.name, leaf.split, samples


def _refuse_unreachable_budget(budget: Budget, cap: float, total_size: int) -> None:
    if cap * total_size < budget.amount:
        raise RecipeError(
            f"the members hold {total_size:,} {budget.unit}, which {cap:g} times over is {int(cap * total_size):,}"
            f" and not {budget.amount:,}. Lower the budget, or raise max_repetitions.",
            "budget",
        )


def _share_out_budget(
    amount: int, cap: float, rates: Mapping[Hashable, float], sizes: Mapping[Hashable, int]
) -> dict[Hashable, float]:
    """Return how often each stock is repeated, so that the stocks add up to `amount` and none exceeds `cap` times.

    `amount` and `sizes` are in the budget's unit. A stock's rate is the chance that one draw gives any particular one
    of its samples. Stocks are served from the highest rate down, since those reach the cap first. What a stock at the
    cap cannot take is left for the remaining ones.
    """
    by_falling_rate = sorted(rates, key=lambda stock: rates[stock], reverse=True)
    amount_left = float(amount)
    repetitions = {}
    for position, stock in enumerate(by_falling_rate):
        demand_left = sum(rates[unserved] * sizes[unserved] for unserved in by_falling_rate[position:])
        repetitions[stock] = min(cap, amount_left * rates[stock] / demand_left)
        amount_left -= repetitions[stock] * sizes[stock]
    return repetitions


def _refuse_overlaps_above_cap(leaves: Sequence[Leaf], cap: float) -> None:
    """Two overlapping subsets of a dataset may each keep to the cap, while the samples that they share do not."""
    # For each shard: a sample's position, how the repetitions change at that sample, and the leaf that changes them.
    changes_by_shard: dict[str, list[tuple[int, float, str]]] = defaultdict(list)
    for leaf in leaves:
        if leaf.selection is None:
            continue
        for shard, start, end in leaf.selection.ranges:
            location = (leaf.selection.dataset.address / shard).location
            changes_by_shard[location] += [(start, leaf.factor, leaf.name), (end, -leaf.factor, leaf.name)]

    for changes in changes_by_shard.values():
        repetitions = 0.0
        for _, change, name in sorted(changes):
            repetitions += change
            if repetitions > cap * (1 + ROUNDING_TOLERANCE):
                message = f'some samples of "{name}" are in several members, and would come {repetitions:.3g} times.'
                raise RecipeError(
                    f"{message} Give those members subsets that do not overlap.", "budget", "max_repetitions"
                )
