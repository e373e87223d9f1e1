import pytest

from dj_assets import kernels
from dj_tests import fuzzing


@pytest.mark.parametrize(
    ("target", "data"),
    [(name, data) for name, seeds in fuzzing.SEEDS.items() for data in seeds],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_target_holds_for_its_seeds(monkeypatch, target, data):
    monkeypatch.setattr(kernels, "interpreter_seconds_left", kernels.interpreter_seconds_left)  # The targets change it.
    getattr(fuzzing, target)(data)
