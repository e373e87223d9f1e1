"""The kernels that parse, count, rank and look up click logs, each beside a plain reference."""

import math
import random
import re
from collections import Counter

import numpy as np
import pytest

from dj_tests.project import click

SOURCE = {"path": "data", "format": "criteo", "pack_under": 0}
NUMBERS = ["", "0", "7", "-1", "-0", "260.5", "3.", "16383", "16384", "123456789", "9" * 15, "1" + "0" * 20]
CATEGORIES = ["", "0", "a", "FF", "1234567", "0000000a", "ffffffff", "89ABCdef"]
MISTAKES = ["-", ".5", "1e3", "g", "é", " 1", "1\r", "123456789a", "1" * 33, "1\t1", "-.5", "1.2.3"]
PATTERNS = ["[01]", *[r"(?=.{,32}\Z)(-?[0-9]+(\.[0-9]*)?)?"] * 13, *["[0-9a-fA-F]{,8}"] * 26]


def is_valid(line):
    cells = line.removesuffix("\n").removesuffix("\r").split("\t")
    return len(cells) == len(PATTERNS) and all(map(re.fullmatch, PATTERNS, cells))


def test_lines_are_read_as_patterns_and_python_read_them(project, both_kernels):
    chance = random.Random(0)
    lines = []
    for number in range(400):
        cells = [chance.choice("01"), *chance.choices(NUMBERS, k=13), *chance.choices(CATEGORIES, k=26)]
        if number > 80:
            cells[chance.randrange(40)] = chance.choice(MISTAKES)
        if number % 50 == 49:
            del cells[chance.randrange(1, 40) :]
        lines.append("\t".join(cells) + chance.choice(["\n", "\r\n"]))
    project.write("data/day_0", "".join(lines).encode())
    project.dataset(SOURCE | {"max_unreadable": 1})
    project.build()

    rejected = [row["_line"] for row in project.show("--rejected")]
    assert rejected == [number for number, line in enumerate(lines, 1) if not is_valid(line)]
    valid = [line.rstrip("\r\n").split("\t") for line in lines if is_valid(line)]
    for row, cells in zip(project.show(), valid, strict=True):
        assert row["label"] == int(cells[0])
        assert row["dense"] == [float(cell) if cell else None for cell in cells[1:14]]
        assert row["sparse"] == [int(cell or "0", 16) for cell in cells[14:]]


def test_numbers_become_their_logarithms(project, both_kernels):
    project.write("data/day_0", click(0, NUMBERS))
    project.dataset(SOURCE, vocabulary={})
    project.build()
    [block] = project.samples().values()
    expected = [math.log(max(float(cell or 0), 0) + 1) for cell in [*NUMBERS, ""]]
    np.testing.assert_array_equal(block["dense.npy"], np.float32([expected]))


@pytest.mark.parametrize("modulus", [1, 10, 1001, 100_000, 2**32])
def test_ids_are_those_of_a_counter(project, both_kernels, modulus):
    """Counts are added up in a table for the smaller moduli, and by sorting for the largest."""
    chance = random.Random(0)
    rows = [[int(2 ** (chance.random() * (column + 7))) - 1 for column in range(26)] for _ in range(240)]
    for file in range(3):
        project.write(f"data/{file}", "".join(click(sparse=[f"{value:x}" for value in row]) for row in rows[file::3]))
    project.dataset(SOURCE, vocabulary={"modulus": modulus})
    project.build()

    ids = np.array([row["sparse"] for row in project.show()])
    for column in range(26):
        values = [str(row[column] % modulus) for file in range(3) for row in rows[file::3]]
        counts = Counter(values)
        ranked = sorted(counts, key=lambda value: (counts[value], value), reverse=True)
        assert (project.version() / f"vocabulary/feature_{column}_vocab").read_text() == "\n".join([*ranked, ""])
        assert [ranked[number] for number in ids[:, column]] == values


@pytest.mark.parametrize("content", ["7\n4294967295\n0\n", "007\r\n4294967295\r\n0", "+7\n00000000004294967295\n0\n"])
def test_a_frozen_file_may_spell_its_numbers_in_other_ways(project, both_kernels, content):
    for column in range(26):
        project.write(f"frozen/feature_{column}_vocab", content.encode())
    project.write("data/day_0", click(sparse=["ffffffff", "7", "8"]))
    project.dataset(SOURCE, vocabulary={"from": "./frozen", "modulus": 2**32})
    project.build()
    assert project.show()[0]["sparse"] == [1, 0, 3, *[2] * 23]
