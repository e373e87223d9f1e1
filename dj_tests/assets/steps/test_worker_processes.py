"""Users' code gives the same results, errors and output in worker processes as in the main one."""

import os
import random
import re
import warnings

import ftfy
import psutil
import pytest

import dj_assets
from dj_resources.compute import available_cores
from dj_resources.errors import UserError

pytestmark = [pytest.mark.usefixtures("eager"), pytest.mark.skipif(available_cores() < 2, reason="needs two cores")]

TEXTS = [f"Row {number} has {'a ' * (number % 5)}word." for number in range(60)]
MAIN = str(os.getpid())

EVERY_KIND = """
import dataclasses, enum, functools, os, pathlib
import polars as pl
from dj_assets.filters import BatchCleaner, BatchFilter
import helpers

def ran(name):
    (pathlib.Path(__file__).parent / "ran" / f"{name} {os.getpid()}").touch()

class Size(enum.Enum):
    SHORT = "short"
    LONG = "long"

@dataclasses.dataclass
class Verdict:
    size: Size

@functools.lru_cache(100)
def count(text):
    return text.count(helpers.LETTER)

def shout(text: str, end: str = "") -> str:
    ran("shout")
    return text.replace("Row", "ROW") + end

def has_few(text: str) -> float:
    ran("has_few")
    return count(text)

class Strip(BatchCleaner):
    def rewrite(self, texts):
        ran("Strip")
        return pl.Series([text.replace("word", "w") for text in texts])

class Odd(BatchFilter):
    min_odd: int = 0
    _modulus: int

    def prepare(self, supplies):
        self._modulus = 7

    def signals(self, docs):
        ran("Odd")
        return {"odd": pl.Series([int(number) % self._modulus for number in docs.field("n")])}

    def checks(self):
        return {"odd": pl.col("odd") >= self.min_odd}

def judge(text: str):
    ran("judge")
    return Verdict(Size.LONG if len(text) > 18 else Size.SHORT)

def double(row: dict):
    ran("double")
    return row["n"] * 2

def lengths(texts: pl.Series):
    ran("lengths")
    return [len(text) for text in texts]

def first_n(frame: pl.DataFrame):
    ran("first_n")
    return [frame["n"][0]] * frame.height

def split(row):
    ran("split")
    for part in range(row["n"] % 3):
        yield row | {"part": part}

class Label:
    def __init__(self, label):
        self.label = label

    def __call__(self, frame: pl.DataFrame):
        ran("Label")
        return frame.with_columns(label=pl.lit(self.label))
"""
EVERY_STEP = [
    {"filter": [{"mine:shout": {"end": "!"}}, {"mine:has_few": {"max_value": 4}}, "mine:Strip"]},
    {"filter": [{"mine:Odd": {"min_odd": 1}}]},
    {"annotate": {"verdict": "mine:judge", "double": "mine:double", "chars": {"mine:lengths": {"batch_size": 4}}}},
    {"annotate": {"first": {"mine:first_n": {"batch_size": 4}}}},
    {"map": "mine:split"},
    {"map": {"mine:Label": {"label": "x", "batch_size": 4}}},
]


def write_rows(project, name="a"):
    project.write(f"data/{name}.jsonl", [{"text": text, "n": number} for number, text in enumerate(TEXTS)])


def set_up(project, code, *steps):
    write_rows(project)
    project.write("mine.py", code)
    project.dataset(steps=list(steps), compute={"workers": 2})


def values(project, field="value"):
    return [row[field] for row in project.show()]


def test_every_kind_of_code_runs_in_workers_and_publishes_what_one_worker_does(project):
    for name in "abc":
        write_rows(project, name)
    project.write("mine.py", EVERY_KIND)
    project.write("helpers.py", "LETTER = 'a'")
    (project.folder / "ran").mkdir()
    source = {"path": "data", "pack_under": 0}
    project.dataset(source, {"workers": 2}, steps=EVERY_STEP)
    assert project.warnings() == []

    calls = [path.name.split() for path in (project.folder / "ran").iterdir()]
    assert {name for name, process in calls if process != MAIN} == set(re.findall(r'ran\("(\w+)"', EVERY_KIND))
    assert len({process for _, process in calls if process != MAIN}) == 2
    project.dataset(source, {"workers": 1}, steps=EVERY_STEP)
    assert project.published() == project.published_from_nothing()


READER = """
import os
def read(file):
    for line in file.read().decode().splitlines():
        yield {"text": line, "process": os.getpid()} if line != "bad" else 5
"""


def test_a_format_reads_small_files_in_workers(project):
    for number in range(4):
        project.write(f"data/{number}.mine", "\n".join([*TEXTS, "bad"]))
    project.write("mine.py", READER)
    project.dataset({"path": "data", "format": "mine:read", "max_unreadable": 0.5}, {"workers": 2})
    project.build()
    assert project.texts() == TEXTS * 4
    assert set(values(project, "process")) - {os.getpid()}
    rejects = [(row["_line"], row["_reason"]) for row in project.show("--rejected")]
    assert rejects == [(61, "the reader gave int, not str or dict")] * 4


def test_ftfy_gives_its_own_results(project):
    texts = [f"cafÃ© &amp; {number}" if number % 3 else "plain" for number in range(60)]
    assert project.sift(texts, "fix_unicode") == [ftfy.fix_text(text) for text in texts]


def test_an_error_names_the_row_and_the_line_of_code(project):
    set_up(project, "def f(row):\n    return row | {'x': 1 / (row['n'] - 50)}\n", {"map": "mine:f"})
    with pytest.raises(UserError, match=r"on data/a.jsonl:51 it raised ZeroDivisionError at .*mine.py:2") as raised:
        project.build()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_prints_go_to_standard_error_once_and_in_order(project):
    set_up(project, "print('top')\ndef f(text: str) -> bool:\n    print(text)\n    return True\n", {"filter": "mine:f"})
    said = project.cli("run")
    assert "Row" not in said.out
    assert [line for line in said.err.splitlines() if line.startswith(("Row", "top"))] == TEXTS


def test_a_crash_names_the_piece_and_the_rule_and_keeps_what_was_finished(project):
    code = f"import os\ndef f(text: str) -> bool:\n    return 'fatal' not in text or os.getpid() == {MAIN} or EXIT\n"
    set_up(project, code.replace("EXIT", "os.path.exists(__file__ + '.cured') or os._exit(7)"), {"filter": "mine:f"})
    project.dataset({"path": "data", "pack_under": 0}, {"workers": 2}, filter=["mine:f"])
    project.build()
    project.write("data/b.jsonl", [{"text": text} for text in [*TEXTS, "fatal"]])
    with pytest.raises(UserError, match=r"web/filter: in .*b.jsonl, the worker process that ran mine:f exited .* 7"):
        project.build()
    project.write("mine.py.cured", "")
    assert project.computed()["web/filter"] == 1


@pytest.mark.parametrize(
    ("code", "expected", "reason"),
    [
        (
            "seen = []\ndef f(text):\n    if text.startswith('Row 4'):\n        seen.append(1)\n    return len(seen)",
            [0] * 4 + [1] * 36 + list(range(2, 12)) + [11] * 10,
            "it changes a variable",
        ),
        (
            "import random\nrandom.seed(1)\ndef f(text):\n    return random.getrandbits(8)",
            list(map(random.Random(1).getrandbits, [8] * 60)),
            "draws random numbers",
        ),
        ("def f(text):\n    return hash(text)", list(map(hash, TEXTS)), "it calls hash()"),
        (
            "import threading\nlock = threading.Lock()\ndef f(text):\n    with lock:\n        return 1",
            [1] * 60,
            "cannot pickle '_thread.lock'",
        ),
        ("def f(text):\n    import late\n    return late.N", [5] * 60, "it imports late while it runs"),
        ("N = 5\ndef f(text):\n    return globals().get('N', 0)", [5] * 60, "it calls globals()"),
    ],
    ids=["state", "random", "hash", "lock", "late import", "globals"],
)
def test_code_that_would_differ_in_a_worker_stays_and_the_run_says_so_once(project, code, expected, reason):
    project.write("late.py", "N = 5")
    set_up(project, code, {"annotate": {"value": "mine:f"}})
    (warning,) = project.warnings()
    assert warning.startswith("web: mine:f runs in the main process")
    assert reason in warning
    assert values(project) == expected


@pytest.mark.parametrize(
    "code",
    [
        "import os\ndef f(text):\n    return os.getpid()\nf.dj_processes = False",
        "import os\nclass f:\n    def __init__(self, compute): ...\n    def __call__(self, text): return os.getpid()",
        "import os\ndef f(text):\n    import torch\n    return os.getpid()",
    ],
    ids=["asked", "compute", "torch"],
)
def test_models_and_code_that_asks_to_stay_do_so_without_a_warning(project, code):
    set_up(project, code, {"annotate": {"value": "mine:f"}})
    assert project.warnings() == []
    assert set(values(project)) == {os.getpid()}


def test_a_cache_may_be_declared_harmless(project):
    code = "import os\ncache = {}\ndef f(text):\n    return cache.setdefault(text, os.getpid())\nf.dj_processes = True"
    set_up(project, code, {"annotate": {"value": "mine:f"}})
    assert project.warnings() == []
    assert len(set(values(project))) == 3


SETS = """
import dataclasses, os
WORDS = {f"word {number}" for number in range(30)}
SAME = WORDS
PAIRS = frozenset((word, 1) for word in WORDS)

@dataclasses.dataclass
class Row:
    text: str

def f(row):
    is_required = dataclasses.fields(Row)[0].default is dataclasses.MISSING
    value = [*WORDS, *PAIRS, WORDS, PAIRS, SAME is WORDS, "word 3" in WORDS, is_required]
    return row | {"value": str(value), "process": os.getpid()}
"""


def test_sets_keep_their_order_and_markers_their_identity(project):
    set_up(project, SETS, {"map": "mine:f"})
    assert project.warnings() == []
    assert len(set(values(project, "process"))) == 3
    assert len(set(values(project))) == 1


OWN_CLASSES = """
import enum, logging, os, warnings
class Odd(UserWarning): ...
class Kind(enum.StrEnum):
    LONG = "long"

def f(text):
    warnings.warn(text, Odd)
    logging.getLogger("mine").warning("saw %s", text, extra={"kind": Kind.LONG})
    try:
        warnings.warn("overflow", RuntimeWarning)
    except RuntimeWarning:
        return os.getpid()
"""


def test_warnings_and_logs_may_hold_users_classes_and_follow_the_main_filters(project, caplog):
    set_up(project, OWN_CLASSES, {"annotate": {"value": "mine:f"}})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("error", RuntimeWarning)
        assert project.warnings() == []
    assert [str(warning.message) for warning in caught if warning.category.__name__ == "Odd"] == TEXTS
    logged = [(record.getMessage(), record.kind) for record in caplog.records if record.name == "mine"]
    assert logged == [(f"saw {text}", "long") for text in TEXTS]
    assert len(set(values(project)) - {None}) == 3


EDITS_ITSELF = """
import csv, os, pathlib
csv.register_dialect("mine", delimiter="|")

def f(text):
    pathlib.Path(__file__).write_text("def f(text): ...")
    return [csv.get_dialect("mine").delimiter, os.getpid()]
"""


def test_a_worker_runs_the_fingerprinted_code_with_its_top_level_after_the_file_has_changed(project):
    set_up(project, EDITS_ITSELF, {"annotate": {"value": "mine:f"}})
    with pytest.raises(UserError, match="changed during the run, so it was not published"):
        project.build()
    project.write("mine.py", EDITS_ITSELF)
    assert "web/annotate" not in project.computed()
    delimiters, process_ids = zip(*values(project), strict=True)
    assert set(delimiters) == {"|"}
    assert len(set(process_ids)) == 3


def test_closures_and_lambdas_of_a_dictionary_run_in_workers(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    write_rows(project)
    offset = 100
    steps = [{"map": lambda row: row | {"value": row["n"] + offset, "process": os.getpid()}}]
    recipe = {"datasets": {"web": {"source": "data", "steps": steps}}, "compute": {"workers": 2}}
    assert dj_assets.run(recipe, progress=False).warnings == ()
    rows = dj_assets.read(recipe, "web").collect()
    assert rows["value"].to_list() == list(range(100, 160))
    worker_ids = set(rows["process"]) - {os.getpid()}
    assert len(worker_ids) == 2
    assert not any(map(psutil.pid_exists, worker_ids))
