"""How a dataset's rows are shared out between train, val and the like."""

from math import isclose
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dj_assets.settings import Mistake, Settings
from dj_assets.values import Name, Texts

Portion = Annotated[float, Field(gt=0, le=1)]


class Split(Settings):
    """Whole files, or a share of the rows in the other files, or the rest.

    The last two are written by themselves: `0.02`, `2%` or `rest`.
    """

    short_form = Portion | Literal["rest"] | Annotated[str, Field(pattern="^[0-9.]+%$")]

    files: Texts = ()
    """Patterns that match any run of whole parts of a path: `day_23`, `valid`, `*.test.jsonl`. One that matches nothing
    is warned of."""
    share: Portion | None = None
    """Of the rows in the files that no split names."""
    rest: bool = False
    """What is left. Without it the shares must add up to 1."""

    @classmethod
    def longhand(cls, data: Any) -> Any:
        if data == "rest":
            return {"rest": True}
        if isinstance(data, str):
            try:
                return {"share": float(data[:-1]) / 100 if data.endswith("%") else float(data)}
            except ValueError:
                raise Mistake(f'"{data}" is no split. Write a share such as 0.1, rest, or {{files: {data}}}.') from None
        return data

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.files, self.share, self.rest))) != 1:
            raise Mistake("write one of: a share such as 0.1, rest, or {files: pattern}.")
        return self


def _cover_every_row(splits: dict[str, Split]) -> dict[str, Split]:
    total = sum(split.share or 0 for split in splits.values())
    rests = [name for name, split in splits.items() if split.rest]
    if len(rests) > 1:
        raise Mistake(f'"{rests[0]}" already takes the rest. Give this one a share.', rests[1])
    if total > 1 and not isclose(total, 1):
        raise Mistake(f"the shares add up to {total:g}. Make them add up to 1.")
    if not rests and not isclose(total, 1):
        raise Mistake(f'the shares add up to {total:g}, so some rows have no split. Make it 1, or add "train: rest".')
    return splits


Splits = Annotated[dict[Name, Split], AfterValidator(_cover_every_row)]
ALL_TRAIN = {"train": Split(rest=True)}
