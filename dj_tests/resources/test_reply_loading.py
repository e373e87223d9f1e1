"""A run loads the stored replies that it needs and few others, and nothing that happens to the index hides one."""

import json
import random

import pytest

from dj_assets.store import journal, journal_index, key_file
from dj_assets.store.journal import Journal
from dj_assets.store.journal_index import JournalIndex
from dj_resources.storage import Storage
from dj_tests.project import docs


def test_a_step_on_s3_reads_its_own_replies_in_few_requests(project, model, bucket, proxy):
    def downloads():
        """Builds, and gives the requests for replies or their index, and the bytes that came."""
        proxy.exchanges.clear()
        project.build()
        sizes = [len(content) for method, path, content in proxy.exchanges if method == "GET" and "repl" in path]
        return len(sizes), sum(sizes)

    project.write("data/a.jsonl", docs("a", 40))
    datasets = {"qa": {"source": "data", "qa": {"model": "m"}, "shards": False}}
    project.recipe(datasets, models={"m": model.settings}, output="s3://bucket/out", partitions=1)
    project.build()

    # These stand for the replies of other Jobs, as an earlier release stored them: without an index.
    [folder] = bucket.ls("bucket/out/.replies")
    for segment in range(20):
        lines = [json.dumps({"request": f"{segment}-{n}", "text": "word " * 100}) + "\n" for n in range(450)]
        bucket.pipe(f"{folder}/{segment}.jsonl", "".join(lines).encode())
    stored_bytes = bucket.du(folder)
    project.write("data/b.jsonl", docs("b", 2))
    assert downloads()[1] > stored_bytes > 4_000_000

    project.write("data/b.jsonl", docs("b", 2) + docs("c", 1) + docs("a", 40)[::-1])
    project.delete("data/a.jsonl")
    requests, size = downloads()
    assert len(model.passages) == 43
    assert requests < 25
    assert size < stored_bytes / 20


class Run:
    """One process's view of a journal whose lines begin with their keys."""

    def __init__(self, folder):
        self.journal = Journal(folder, "log")
        self.index = JournalIndex(self.journal, folder, "index", self.key_of, read_only=False)
        self.loaded = set(map(self.key_of, self.index.unindexed_lines()))

    @staticmethod
    def key_of(line):
        key, _, rest = line.content.decode().partition(" ")
        assert key.startswith("k") and rest.endswith(".\n")
        return key

    def add(self, key, length=30):
        self.journal.add(f"{key} {'x' * length}.".encode())
        self.loaded.add(key)

    def has(self, key):
        self.loaded.update(map(self.key_of, self.index.lines_near(key)))
        return key in self.loaded


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 600)
    monkeypatch.setattr(journal, "FIRST_OVERHANG_BYTES", 8)
    monkeypatch.setattr(journal_index, "WINDOW_BYTES", 64)
    monkeypatch.setattr(journal_index, "MAX_UNSORTED_ENTRIES", 20)
    monkeypatch.setattr(key_file, "BLOCK_ENTRIES", 4)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return Storage().folder(str(tmp_path))


@pytest.mark.parametrize("can_append", [True, False])
def test_no_line_is_hidden_by_crashes_overlapping_runs_or_a_damaged_index(folder, tmp_path, can_append):
    folder.can_append = can_append
    chance = random.Random(0)
    keys = []
    runs = [(Run(folder), []) for _ in range(3)]
    for turn in range(300):
        number = chance.randrange(len(runs))
        run, keys_at_start = runs[number]
        key_files = sorted(tmp_path.glob("index/*"))
        match chance.choice(["add", "add", "add", "end step", "crash", "find", "find", "damage"]):
            case "add":
                keys.append(f"k{turn}")
                run.add(keys[-1], chance.choice([0, 30, 57, 58, 300]))
            case "end step":
                run.index.add_own_segments()
            case "crash":
                runs[number] = (Run(folder), list(keys))
            case "find":
                assert all(map(run.has, chance.sample(keys_at_start, len(keys_at_start) // 3)))
            case "damage" if key_files:
                path = chance.choice(key_files)
                content = bytearray(path.read_bytes())
                content[chance.randrange(len(content))] ^= 1
                path.write_bytes(content[: chance.choice([None, None, 1 + len(content) // 2])])
    last = Run(folder)
    assert all(map(last.has, keys))
    assert not last.has("k-absent")


def test_many_runs_leave_few_key_files_and_nothing_to_read_at_the_start(folder, tmp_path):
    for number in range(40):
        run = Run(folder)
        assert run.loaded == set()
        run.add(f"k{number}")
        run.index.add_own_segments()
    assert len(list(tmp_path.glob("index/*"))) <= 5
    run = Run(folder)
    assert (run.has("k7"), run.loaded) == (True, {"k7"})


def test_a_segment_that_was_edited_is_indexed_again(folder, tmp_path):
    run = Run(folder)
    for number in range(9):
        run.add(f"k{number}")
    run.index.add_own_segments()
    [segment] = tmp_path.glob("log/*")
    segment.write_text("".join(segment.read_text().splitlines(keepends=True)[4:]))
    Run(folder)
    run = Run(folder)
    assert run.loaded == set()
    assert [run.has(f"k{number}") for number in range(9)] == [False] * 4 + [True] * 5
