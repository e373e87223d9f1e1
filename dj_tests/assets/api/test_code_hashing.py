"""The hash of a function or class that is in memory: what changes it, and what does not."""

import logging
import re
import sys
from types import ModuleType

import pytest
import structlog

from dj_assets.code_hashing.hasher import hash_code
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
        return hash_code(module.target).digest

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
    script = f"{CODE}\nfrom dj_assets.code_hashing.hasher import hash_code\nprint(hash_code(target).digest)"
    project.write("script.py", script)
    first = project.shell("python", "script.py", env={"PYTHONHASHSEED": "1"})
    second = project.shell("python", "script.py", env={"PYTHONHASHSEED": "2"})
    assert first.code == 0, first.err
    assert first.out == second.out


def test_a_logger_has_the_same_hash_after_dagster_has_set_up_logging(hash_of, monkeypatch):
    def hash_with_a_new_logger():
        monkeypatch.delitem(logging.root.manager.loggerDict, "mine", raising=False)
        return hash_of(), type(logging.getLogger("mine"))

    monkeypatch.setattr(logging, "_loggerClass", logging.Logger)
    plain_hash, plain_class = hash_with_a_new_logger()
    structlog.stdlib.LoggerFactory()  # Dagster's servers make one, which sets the class of every later logger.
    later_hash, later_class = hash_with_a_new_logger()
    assert later_class is not plain_class
    assert later_hash == plain_hash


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
    with pytest.raises(RecipeError, match=re.escape(f'{message} Set target.dj_version = "1"')):
        hash_of(code=WITH_LOCK)


def test_a_version_stands_in_for_state_and_not_for_code_or_constants(hash_of):
    code = WITH_LOCK + "target.dj_version = 'one'"
    first = hash_of(code=code)
    assert hash_of("loaded = None", "loaded = MODEL", code) == first
    assert first not in {hash_of("'one", "'two", code), hash_of("= 5", "= 6", code), hash_of(">", "<", code)}


IMPORTS = "import dataclasses, datetime, functools, re, sys, threading, helpers, numpy as np\n"
VERSION = "\ntarget.dj_version = 'one'"
CALLS = "\ndef target(text): return {}"


@pytest.mark.parametrize(
    "code",
    [
        "class target:\n @functools.lru_cache(None)\n def __call__(self, text): return 121",
        "def target(text, name='clean'): return getattr(helpers, name)(text)",
        "def target(text):\n import helpers as mine\n return getattr(mine, text)",
        "class Meta(type):\n def get(cls): return 121\nclass A(metaclass=Meta): pass" + CALLS.format("A.get()"),
        "__LIMIT__ = 121" + CALLS.format("__LIMIT__"),
        "WORDS = {121}\nclass target:\n version = 'v3'\n def __call__(self, text): return WORDS",
        "RULES = [lambda text: 121]" + CALLS.format("RULES") + VERSION,
        "RULES = {'a': [(1, lambda text: 121)]}" + CALLS.format("RULES") + VERSION,
        "class A:\n def get(self): return 121\nONE = A()" + CALLS.format("ONE") + VERSION,
        "class A:\n def get(self): return 121\nALL = [A()]" + CALLS.format("ALL") + VERSION,
        "REPLACE = re.compile('121').sub" + CALLS.format("REPLACE") + VERSION,
        "LEAST = np.float64(121)" + CALLS.format("LEAST") + VERSION,
        "DAY = datetime.date(121, 1, 1)" + CALLS.format("DAY") + VERSION,
        "@dataclasses.dataclass(frozen=True)\nclass A:\n size: int\nONE = A(121)" + CALLS.format("ONE") + VERSION,
        "class A:\n def set(self, size): self.size = size\ntarget = A()\ntarget.set(121)" + VERSION,
        "class target:\n def size(self): return 121\n def __call__(self, row): row.size = 1" + VERSION,
    ],
)
def test_an_edit_counts_wherever_it_is_and_whatever_the_version(hash_of, code):
    assert hash_of("121", "122", IMPORTS + code) != hash_of(code=IMPORTS + code)


def test_a_function_that_calls_globals_is_refused(hash_of):
    with pytest.raises(RecipeError, match=r"target calls globals\(\)"):
        hash_of(code=CALLS.format("globals()[text]") + VERSION)


@pytest.mark.parametrize(
    ("variable", "code"),
    [
        ("seen", "class A:\n def __call__(self, text): self.seen[text] = 1\ntarget = A()\ntarget.seen = {}"),
        ("calls", "class A:\n calls = 0\n def __call__(self, text): self.calls += 1\ntarget = A()"),
        ("calls", "class A:\n calls = 0\n def __call__(self, text): A.calls += 1\ntarget = A()"),
        ("calls", "def target(text): target.calls += 1\ntarget.calls = 0"),
        ("cache", "def target(text, cache={}): cache[text] = 1"),
        ("model", "model = None\ndef load():\n global model\n model = 'big'" + CALLS.format("model or load()")),
        ("seen", "class A: pass\nseen = []" + CALLS.format("seen.append(A())")),
    ],
)
def test_state_that_a_call_changes_is_named_and_a_version_stands_in_for_it(variable, code):
    def hashes_around_a_call(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        before = hash_code(namespace["target"])
        namespace["target"]("text")
        return before, hash_code(namespace["target"])

    before, after = hashes_around_a_call(code)
    assert after.changed_variable(before) == variable
    before, after = hashes_around_a_call(code + VERSION)
    assert after.digest == before.digest
