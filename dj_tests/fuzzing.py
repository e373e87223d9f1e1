"""Feeds our own parsers with bytes. Each target raises if one crashes, or disagrees with itself.

    pip install atheris
    python -m dj_tests.fuzzing files -max_total_time=300

An input that it finds goes into `SEEDS`, which the tests run.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

NAMES = ("a.jsonl", "a.json", "a.csv", "a.tsv", "a.txt", "a", "a.tar")
SOURCES = (
    {},
    {"format": "criteo"},
    {"format": "lines"},
    {"text": ["a.b", "text"], "keep_fields": "a.c"},
    {"records": "a"},
)
SEEDS = {
    "files": [
        b'\0\0\7{"text": "a\\n", "a": {"b": "c", "c": [1.5e3, null]}}\n'
        b'{"messages": [{"role": "assistant", "content": "x"}]}\n',
        b'\1\0\7[{"text": "a", "images": ["a.png"]},\n {"instruction": "b", "output": 1, "history": [["c", "d"]]}]',
        b'\2\0\7Title\r\nid;text\r\n1;"a ""b""\nc"\r\n2;d\r\n',
        b'\3\0\7id\ttext\n1\t"a\n2\tb"\n',
        b"\5\1\7" + b"1\t2" + b"\t" * 13 + b"ab" + b"\t" * 25 + b"\n",
        b"\5\0\7WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 1\r\n\r\na\r\n\r\n",
    ],
    "arrays": [b'[{"a": "b\\"]", "c": [{}, {"d": -1.5e3}]},\n 7, "x", [1], {"\\u00e9": [true, null, NaN]}]'],
    "replies": [
        b'\0[{"question": "a?", "answer": "b"}]',
        b"\1<think>x</think>**Q1:** a?\nA: b\n\nQuestion: c\nAnswer: d",
    ],
    "recipes": [
        (Path(__file__).parents[1] / "dj_assets/starter/recipe.yaml").read_bytes(),
        b"dataset_path: a.jsonl\nprocess:\n- text_length_filter: {min_len: 1}\n- document_deduplicator:\n",
        b"datasets: {a: &a {source: {path: a, encoding: cp1252}}, b: {<<: *a, partition_by: x}, c: {from: [a, b]}}\n"
        b"blends: {m: {train: {blend: [{dataset: a, subset: {range: [1%, 5%]}}, "
        b"{join: [{dataset: a}, {dataset: b}]}]}}}",
    ],
}


@contextlib.contextmanager
def _project():
    from dj_tests.project import Project

    folder = tempfile.mkdtemp(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)
    try:
        yield Project(folder)
    finally:
        shutil.rmtree(folder)


def files(data):
    """A file gives the same rows, lines and rejects whole as in ranges. The first three bytes choose the settings."""
    from dj_assets import kernels
    from dj_assets.engine.progress import Progress
    from dj_assets.engine.runner import run_step
    from dj_assets.inspect.rows import json_rows
    from dj_assets.pipeline import build_pipelines
    from dj_resources.errors import UserError

    if len(data) < 4:
        return
    kernels.interpreter_seconds_left = float(
        "inf"
    )  # Interpreted, a kernel shows its paths and fails past the end of an array.
    name, source, outcomes = NAMES[data[0] % len(NAMES)], SOURCES[data[1] % len(SOURCES)], []
    with _project() as project:
        project.write(name, data[3:])
        for size in (len(data), len(data) // 3 + data[2] % 16):
            project.dataset({"path": name, "max_unreadable": 1, "piece_size": size, "pack_under": 0, **source})
            plan = project.plan()
            step = build_pipelines(plan.recipe_file)["web"].steps[0]
            try:
                run_step(plan, step, None, Progress())
            except UserError:
                return
            rows = [row.partition('"_key"')[0] + row.rpartition('"_line"')[2] for row in json_rows(plan, step, "rows")]
            outcomes.append((rows, list(json_rows(plan, step, "rejects"))))
    assert outcomes[0] == outcomes[1]


def arrays(data):
    """A JSON array gives the objects that Python's parser does, wherever a chunk ends. Far quicker than `files`."""
    import numpy as np

    from dj_assets import kernels
    from dj_assets.io.formats.json import flatten
    from dj_assets.io.json_scan import parse_block
    from dj_assets.io.options import ReadOptions

    kernels.interpreter_seconds_left, state, lines = float("inf"), np.zeros(8, np.int64), b""
    for chunk in (data[: len(data) // 2], data[len(data) // 2 :]):
        out = np.empty(2 * len(chunk), np.uint8)
        size, _ = flatten(np.frombuffer(chunk, np.uint8), state, out, np.empty(len(chunk), np.int64))
        lines += out[: max(size, 0)].tobytes()
    found = parse_block(lines + b"\n", ReadOptions()).other_fields.to_pylist()
    try:
        expected = json.loads(data.decode())
    except ValueError:
        return
    if isinstance(expected, list):
        assert json.dumps(list(map(json.loads, found))) == json.dumps(
            [row for row in expected if isinstance(row, dict)]
        )


def replies(data):
    from dj_assets.stages.qa.parsing import parse_pairs
    from dj_resources.models import Reply

    for short in (False, True):
        for question, answer in parse_pairs(Reply(data[1:].decode(errors="replace"), data[:1] == b"\1"), short):
            assert question.strip().encode() and answer.strip().encode()


def recipes(data):
    """A recipe is valid, or gets a message with its place."""
    from dj_assets.pipeline import build_pipelines, load_recipe
    from dj_resources.errors import UserError

    with _project() as project:
        try:
            build_pipelines(load_recipe(project.write("recipe.yaml", data)))
        except UserError as error:
            assert str(error).startswith(str(project.path))


def _words(target):
    from dj_assets.filters import RULES
    from dj_assets.settings import Settings

    def keys(model):
        return [*model.model_fields, *(key for below in model.__subclasses__() for key in keys(below))]

    if target == "recipes":
        return {
            *(f"{name}: ".encode() for name in (*keys(Settings), *RULES)),
            b"${A:-",
            b"[]",
            b"{}",
            b"null",
            b"1e999",
        }
    return {*re.findall(rb"\w+:?|\W{1,2}", b" ".join(SEEDS[target])), b"\xef\xbb\xbf", b"\\ud800", b"```", b"\r"}


if __name__ == "__main__":
    import atheris

    target = globals()[name := sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as corpus:
        with atheris.instrument_imports(include=["dj_assets"], enable_loader_override=False):
            for number, seed in enumerate(SEEDS[name]):
                Path(corpus, str(number)).write_bytes(seed)
                target(seed)
        words = Path(corpus, ".words")
        words.write_text("".join('"{}"\n'.format("".join(f"\\x{byte:02x}" for byte in word)) for word in _words(name)))
        atheris.Setup([*sys.argv, corpus, f"-dict={words}", "-max_len=1500", "-timeout=20"], target)
        atheris.Fuzz()
