"""Compiled kernels: how they are called, and the cache of their machine code."""

import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

from dj_assets import kernels
from dj_assets.kernels import kernel
from dj_assets.kernels.code_cache import cache_folder

SCRIPT = """
import sys
import numpy as np
from dj_assets import kernels
from factors import FACTOR

@kernels.kernel(interpreted_rate=1)
def scaled_sum(values):
    total = 0
    for value in values:
        total += value * FACTOR
    return total

print(scaled_sum(np.arange(5)), "numba" in sys.modules)
"""
LIST_CACHE_PATHS = """
from importlib import import_module
from pathlib import Path
import dj_assets
from dj_assets.kernels.code_cache import cache_path

root = Path(dj_assets.__file__).parent
for path in sorted(root.rglob("*.py")):
    if "\\n@kernel(" in path.read_text():
        module = import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
        for value in vars(module).values():
            if getattr(value, "__code__", None) and value.__code__.co_qualname.startswith("kernel."):
                print(cache_path(value.__wrapped__, []))
"""


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(kernels, "interpreter_seconds_left", 0)


def test_a_later_process_needs_no_numba_unless_the_kernel_or_its_file_has_changed(own_cache, tmp_path):
    def run(factor):
        (tmp_path / "factors.py").write_text(f"FACTOR = {factor}")
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()

    assert run(2) == ["20", "True"]
    assert run(2) == ["20", "False"]
    [path] = cache_folder().iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert run(2) == ["20", "True"]
    assert run(3) == ["30", "True"]


def test_each_kernel_has_the_same_place_in_the_cache_in_every_process():
    first, second = (subprocess.check_output([sys.executable, "-c", LIST_CACHE_PATHS]).splitlines() for _ in range(2))
    assert len(first) > 20 and first == second


def test_every_kind_of_argument_and_result(own_cache):
    @kernel(interpreted_rate=1)
    def fill(values, matrix, factor, is_negated, offset):
        for index in range(len(values)):
            matrix[index, 1] = (-factor if is_negated else factor) * values[index] + offset
        return len(values), -offset

    values = np.arange(6, dtype=np.uint8)
    matrix = np.zeros((3, 2), np.float32)
    assert fill(values[:3], matrix, 0.5, False, np.int32(7)) == (3, -7)
    assert matrix.tolist() == [[0, 7], [0, 7.5], [0, 8]]
    assert fill(values[::-2], matrix, 2.0, True, 1) == (3, -1)
    assert matrix.tolist() == [[0, -9], [0, -5], [0, -1]]


def test_an_exception_in_a_kernel_is_raised(own_cache):
    @kernel(interpreted_rate=1)
    def divide(values):
        values[0] //= values[1]

    with pytest.raises(RuntimeError, match="The kernel divide raised"):
        divide(np.array([1, 0]))


def test_a_cache_that_cannot_be_written_costs_only_time(own_cache, tmp_path, caplog):
    @kernel(interpreted_rate=1)
    def first(values):
        return values[0]

    (tmp_path / "cache").write_text("a file where the folder should be")
    assert first(np.array([4])) == 4
    assert "Set XDG_CACHE_HOME" in caplog.text


def test_constants_of_an_enclosing_function_or_a_module_get_code_of_their_own(own_cache):
    def scaled(factor, offset):
        constants = ModuleType("constants")
        constants.OFFSET = offset

        @kernel(interpreted_rate=1)
        def first(values):
            return values[0] * factor + constants.OFFSET

        return first(np.array([10]))

    assert [scaled(2, 0), scaled(3, 0), scaled(3, 1)] == [20, 30, 31]
