"""The hash of a function or class that is in memory: what changes it, and what does not."""

import re
import sys
from types import ModuleType

import pytest

from dj_assets.code_hashing import CodeHasher
from dj_assets.settings import RecipeError

CODE = """
import collections, dataclasses, datetime, enum, functools, logging, re, typing
from pathlib import Path
from random import choice, random
from numpy.random import rand
import numpy as np
import polars as pl
import pydantic
import helpers
from dj_assets.filters import Filter

LIMIT = 101
WORDS = {"alpha", "beta", "gamma", frozenset({"delta", "epsilon"})}
TABLE = {"weights": np.array([102.0]), "day": datetime.date(2024, 1, 3), "path": Path("a/b")}
FRAME = pl.DataFrame({"word": ["zeta"]})
EXPRESSION = pl.col("text").str.len_chars() > 103
PATTERN = re.compile("eta+")
COUNTS = collections.Counter(["theta"])
LOG = logging.getLogger("mine")
UNUSED = 900

class Color(enum.Enum):
    RED = 104

@dataclasses.dataclass
class Options:
    size: int = 105
    names: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def double(self):
        return self.size * 106

class Pair(typing.NamedTuple):
    left: int | None = 107

class Model(pydantic.BaseModel):
    depth: int = 108

OPTIONS = Options(names=["iota"])
MODEL = Model(depth=118)

@functools.cache
def helper(number):
    return helper(number - 1) if number else LIMIT + 109

def unused_helper():
    return 901

class Base(Filter):
    most: typing.Annotated[int, pydantic.Field(gt=-110)] = 111
    _private: int = 112

    @property
    def scale(self):
        return 113

    @staticmethod
    def shift():
        return 114

    @pydantic.field_validator("most")
    @classmethod
    def check(cls, value):
        return value + 119

class Rule(Base):
    def signal(self, text):
        return super().signal(text) + helper(1)

    def keep(self, value):
        return value

def make(captured):
    def inner(text: str, default=115, *, keyword=116, bound=0) -> bool:
        import lazy_helpers
        # A comment.
        choice([random(), rand()])
        LOG.info(text in {"kappa", "lambda", "mu"})
        used = [WORDS, TABLE, FRAME, EXPRESSION, PATTERN, COUNTS, Color.RED, OPTIONS, Pair, MODEL, Rule, captured]
        return [helpers.clean(value) + lazy_helpers.NUMBER for value in used]
    return inner

target = functools.partial(make(117), bound=120)
"""
HELPERS = "EXTRA = 121\nOTHER = 902\ndef clean(value):\n    return value + EXTRA\n"
LAZY_HELPERS = "NUMBER = 122\n"


@pytest.fixture
def hash_of(monkeypatch):
    def hash_of(old="", new="", code=CODE):
        for name, source in (("helpers", HELPERS), ("lazy_helpers", LAZY_HELPERS), ("cells", code)):
            module = ModuleType(name)
            monkeypatch.setitem(sys.modules, name, module)
            exec(source.replace(old, new), vars(module))
        return CodeHasher(module.target).hexdigest()

    return hash_of


EDITS = [(str(number), "999") for number in range(101, 123)]
EDITS += [(f'"{word}', '"other') for word in ("alpha", "delta", "zeta", "eta+", "theta", "iota", "kappa", "a/b")]
EDITS += [("2024", "2025"), ("-> bool", "-> float"), ("value + EXTRA", "value - EXTRA")]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_to_anything_that_it_uses_changes_the_hash(hash_of, old, new):
    assert hash_of(old, new) != hash_of()


@pytest.mark.parametrize(
    ("old", "new"), [("900", "0"), ("901", "0"), ("902", "0"), ("A comment.", "Another."), ("\nLIMIT", "\n\n\nLIMIT")]
)
def test_other_edits_leave_it(hash_of, old, new):
    assert hash_of(old, new) == hash_of()


def test_it_is_the_same_in_every_process(project):
    project.write("helpers.py", HELPERS)
    project.write("lazy_helpers.py", LAZY_HELPERS)
    script = f"{CODE}\nfrom dj_assets.code_hashing import CodeHasher\nprint(CodeHasher(target).hexdigest())"
    project.write("script.py", script)
    first = project.shell("python", "script.py", env={"PYTHONHASHSEED": "1"})
    second = project.shell("python", "script.py", env={"PYTHONHASHSEED": "2"})
    assert first.code == 0, first.err
    assert first.out == second.out


WITH_LOCK = """
import threading
MODEL = {"lock": threading.Lock()}
LIMIT = 5
loaded = None
def target(text):
    global loaded
    loaded = loaded or MODEL
    return len(text) > LIMIT
"""


def test_a_value_without_a_stable_hash_is_named_with_a_cure(hash_of):
    message = 'it uses "MODEL", which is or holds an object of the class _thread.lock, and that has no stable hash.'
    with pytest.raises(RecipeError, match=re.escape(f'{message} Set target.version = "1"')):
        hash_of(code=WITH_LOCK)


def test_a_version_stands_in_for_state_and_not_for_code_or_constants(hash_of):
    code = WITH_LOCK + "target.version = 'one'"
    first = hash_of(code=code)
    assert hash_of("loaded = None", "loaded = MODEL", code) == first
    assert first not in {hash_of("'one", "'two", code), hash_of("= 5", "= 6", code), hash_of(">", "<", code)}
