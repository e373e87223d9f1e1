"""A dataset's `splits` section, which says how its rows are shared out between train, val and the like."""

from math import isclose
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dj_assets.settings import RecipeError, Settings
from dj_assets.values import Name, StringList

PositiveShare = Annotated[float, Field(gt=0, le=1)]


class SplitConfig(Settings):
    """A split takes whole files, or a share of the rows in the other files, or the rest of the rows.

    The last two may be written by themselves, as in `0.02`, `2%` or `rest`.
    """

    short_form = PositiveShare | Literal["rest"] | Annotated[str, Field(pattern="^[0-9.]+%$")]

    files: StringList = ()
    """The split takes the files that match these patterns. A pattern matches one or more whole parts of a path, such
    as `day_23`, `valid` or `*.test.jsonl`. A run warns of a pattern that matches nothing."""
    share: PositiveShare | None = None
    """The split takes this share of the rows in the files that no split names."""
    rest: bool = False
    """The split takes the rows that are left. If no split does so, the shares must add up to 1."""

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        if data == "rest":
            return {"rest": True}
        if isinstance(data, str):
            try:
                return {"share": float(data[:-1]) / 100 if data.endswith("%") else float(data)}
            except ValueError:
                raise RecipeError(
                    f'"{data}" is no split. Write a share such as 0.1, rest, or {{files: {data}}}.'
                ) from None
        return data

    @model_validator(mode="after")
    def _check_has_one_setting(self) -> Self:
        given = [setting for setting in (self.files, self.share, self.rest) if setting]
        if len(given) != 1:
            raise RecipeError("write one of: a share such as 0.1, rest, or {files: pattern}.")
        return self


def _check_every_row_has_a_split(splits: dict[str, SplitConfig]) -> dict[str, SplitConfig]:
    total = sum(split.share or 0 for split in splits.values())
    rest_names = [name for name, split in splits.items() if split.rest]
    if len(rest_names) > 1:
        raise RecipeError(f'"{rest_names[0]}" already takes the rest. Give this one a share.', rest_names[1])
    if total > 1 and not isclose(total, 1):
        raise RecipeError(f"the shares add up to {total:g}. Make them add up to 1.")
    if not rest_names and not isclose(total, 1):
        raise RecipeError(
            f'the shares add up to {total:g}, so some rows have no split. Make it 1, or add "train: rest".'
        )
    return splits


Splits = Annotated[dict[Name, SplitConfig], AfterValidator(_check_every_row_has_a_split)]
ALL_TRAIN = {"train": SplitConfig(rest=True)}
"""The splits of a dataset that has no `splits` section."""
