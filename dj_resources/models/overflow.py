"""Notices when a local model's numbers have left the range of its precision, which makes its output meaningless."""

from typing import Any

from dj_resources.errors import UserError


def require_finite(values: Any, model: Any) -> None:
    """Raise `UserError` if a tensor that came from the model has NaN or infinity in it."""
    if values.isfinite().all():
        return
    dtype = str(model.dtype).removeprefix("torch.")
    if dtype == "float16":
        advice = "Set compute.dtype to bfloat16 or float32."
    else:
        advice = "Its weights may be damaged. Fetch or save them again."
    raise UserError(f"the model computed NaN or infinity in {dtype}, so its output is meaningless. {advice}")
