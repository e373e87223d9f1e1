"""Adapts Data-Juicer's selectors, which keep some of all the rows."""

from dj_assets.recipe.data_juicer.adapter import Adapter, Operator
from dj_assets.recipe.data_juicer.text_filters import adapt_field
from dj_assets.settings import RecipeError


def _percentage(share: float) -> str:
    return f"{100 * share:.10f}".rstrip("0").removesuffix(".") + "%"


def _select_in_turn(operator: Operator, *selections: dict[str, str]) -> None:
    """Make a step of each selection, which then chooses from what the one before has kept."""
    for selection in selections[1:]:
        operator.follow_with("select", "", operator.settings | selection)
    operator.settings |= selections[0]


def _select_fewer(operator: Operator, way: str, share_key: str, count_key: str) -> None:
    """Select a share of the rows or a number of them, whichever is fewer."""
    share = operator.pop_number(share_key)
    count = operator.settings.pop(count_key, None)
    if not share and not count:
        raise RecipeError(f"this would keep every row. Add {share_key} or {count_key}, or remove it.")
    operator.original_keys[way] = share_key if share else count_key
    amounts = (share and _percentage(share), count)
    _select_in_turn(operator, *({way: amount} for amount in amounts if amount))


def _adapt_field_key(operator: Operator) -> None:
    operator.original_keys["by"] = "field_key"
    operator.settings["by"] = operator.native_field(operator.pop_required("field_key"))


def _adapt_tags(operator: Operator) -> None:
    if not operator.settings.get("target_tags"):
        raise RecipeError("this would keep no row. Add target_tags.")
    adapt_field(operator, values_key="target_tags")


def _adapt_random(operator: Operator) -> None:
    _select_fewer(operator, "sample", "select_ratio", "select_num")


def _adapt_top(operator: Operator) -> None:
    _adapt_field_key(operator)
    _select_fewer(operator, "top" if operator.pop_flag("reverse", True) else "bottom", "top_ratio", "topk")


def _adapt_range(operator: Operator) -> None:
    """Keep the rows below the upper bound, and of those the ones above the lower."""
    _adapt_field_key(operator)
    shares = [operator.pop_number("lower_percentile"), operator.pop_number("upper_percentile")]
    ranks = [operator.pop_number("lower_rank"), operator.pop_number("upper_rank")]
    is_by_rank = shares == [None, None]
    lower, upper = ranks if is_by_rank else shares
    if lower is None or upper is None or not (is_by_rank or ranks == [None, None]):
        raise RecipeError("give lower_percentile and upper_percentile, or else lower_rank and upper_rank.")
    if not 0 <= lower < upper:
        raise RecipeError("this would keep no row. Put the lower bound below the upper one.")
    if is_by_rank:
        _select_in_turn(operator, {"bottom": f"{upper:.0f}"}, {"top": f"{upper - lower:.0f}"})
    else:
        _select_in_turn(operator, {"bottom": _percentage(upper)}, {"top": _percentage(1 - lower / upper)})


ORDER = "The rows keep their order, a share is rounded to the nearest row, and ties go by the rows' keys."

ADAPTERS = {
    "random_selector": Adapter("select", _adapt_random, difference="It draws other rows, and they keep their order."),
    "range_specified_field_selector": Adapter(
        "select", _adapt_range, difference=f"{ORDER} With fewer rows than `upper_rank`, it keeps more."
    ),
    "tags_specified_field_selector": Adapter("field", _adapt_tags),
    "topk_specified_field_selector": Adapter("select", _adapt_top, difference=ORDER),
}
