"""After any change and any kind of run, Dagster's GraphQL calls stale just what `dj-assets status` does."""

import random

import dagster as dg
import pytest

from dj_tests import THOROUGH
from dj_tests.assets.ui.agreement import BROKEN, assert_agreement
from dj_tests.project import docs
from dj_tests.watcher import QUIET, Watcher

ROUNDS = 40 if THOROUGH else 7


class Scenario:
    def __init__(self, project, instance, seed, partition_by):
        self.project, self.instance, self.random = project, instance, random.Random(seed)
        self.partition_by, self.min_chars, self.max_samples, self.weight = partition_by, 10, 50, 1
        for _ in range(3):
            self.add_file()
        project.write("held/a.jsonl", [*docs("held", 2), *docs("0", 1)])
        self.change_list()
        self.change_code()
        self.write_recipe()
        self.watcher = Watcher(project, instance)

    def write_recipe(self):
        rules = [{"length": {"min_chars": self.min_chars}}, {"flagged_words": {"file": "words.txt"}}]
        web = {"source": {"path": "data", "pack_under": 0}, "filter": rules, "dedup": {"exact": {"against": "held"}}}
        web |= {"shards": {"max_samples": self.max_samples}, "checks": {"max_shrink": 1}}
        scoring = [
            {"annotate": {"chars": "length"}},
            {"select": {"by": "chars", "top": self.weight + 2}, "name": "best"},
        ]
        datasets = {
            "held": {"source": "held"},
            "web": web | ({"partition_by": self.partition_by} if self.partition_by else {}),
            "own": {"from": "web", "steps": [{"filter": "random_rules:keep"}, *scoring]},
        }
        members = [{"dataset": "web", "weight": self.weight}, {"dataset": "held"}]
        self.project.recipe(datasets, blends={"mix": {"train": {"blend": members}}}, partitions=3)

    def files(self):
        return sorted(self.project.folder.glob("data/*/*.jsonl"))

    def rows(self):
        """From few enough that files share some."""
        return docs(self.random.randrange(4), self.random.randrange(3, 8))

    def add_file(self):
        self.project.write(f"data/{self.random.choice('abcd')}/{self.random.randrange(100)}.jsonl", self.rows())

    def edit_file(self):
        self.project.write(self.random.choice(self.files()), self.rows())

    def touch_file(self):
        self.random.choice(self.files()).touch()

    def delete_file(self):
        if len(self.files()) > 1:
            self.random.choice(self.files()).unlink()

    def break_or_repair(self):
        path = self.project.folder / "data/a/broken.jsonl.gz"
        path.unlink() if path.exists() else self.project.write(path, BROKEN)

    def change_threshold(self):
        self.min_chars = self.random.choice([each for each in (10, 11, 20) if each != self.min_chars])

    def change_shards(self):
        self.max_samples = 53 - self.max_samples

    def change_weight(self):
        self.weight = 3 - self.weight

    def change_list(self):
        self.project.write("words.txt", self.random.choice(["zebra", "5", "6"]))

    def change_code(self):
        digit = self.random.choice("456")
        self.project.write("random_rules.py", f"def keep(text) -> bool:\n    return '{digit}' not in text\n")

    def lose_a_record(self):
        if records := sorted(self.project.out.glob(".work/records/shards/*")):
            self.random.choice(records).unlink()
            self.watcher.observer_cursor = None  # In place of the minute until it asks the store unprompted.

    def change(self):
        changes = [self.add_file, self.edit_file, self.touch_file, self.delete_file, self.break_or_repair]
        changes += [self.change_threshold, self.change_shards, self.change_weight, self.change_list, self.change_code]
        chosen = self.random.choice([*changes, self.lose_a_record])
        print(chosen.__name__)
        chosen()
        self.write_recipe()

    def observe(self):
        self.watcher.reload()
        assert not self.watcher.observe()

    def run_command(self):
        self.project.cli("run")

    def run_catch_up_job(self):
        Watcher(self.project, self.instance).execute(dg.RunRequest(job_name="dj_held_catch_up"))

    def run_sensor(self):
        Watcher(self.project, self.instance).runs()

    def materialize_unsynced(self):
        """The UI selects the unsynced assets that have no partitions."""
        stale = assert_agreement(self.project, self.instance).stale
        if keys := [dg.AssetKey.from_user_string(asset) for asset, key in stale if key is None]:
            self._materialize(keys)

    def materialize_one_partition(self):
        keys = self.instance.get_dynamic_partitions("dj_web") if self.partition_by else ["0", "1", "2"]
        stages = self.random.choice([["ingest"], ["ingest", "filter"], ["shards", "export"]])
        self._materialize([dg.AssetKey(["web", stage]) for stage in stages], partition_key=self.random.choice(keys))

    def _materialize(self, keys, **options):
        job = Watcher(self.project, self.instance).definitions.resolve_implicit_global_asset_job_def()
        job.execute_in_process(QUIET, self.instance, asset_selection=keys, raise_on_error=False, **options)

    def run(self):
        ways = [self.run_command, self.run_catch_up_job, self.run_sensor]
        chosen = self.random.choice([*ways, self.materialize_unsynced, self.materialize_one_partition])
        print(chosen.__name__)
        chosen()
        is_broken = (self.project.folder / "data/a/broken.jsonl.gz").exists()
        return chosen in ways and not is_broken


@pytest.mark.parametrize("seed", range(6 if THOROUGH else 1))
@pytest.mark.parametrize("partition_by", [None, "folder"])
def test_the_ui_agrees_with_status(project, instance, seed, partition_by):
    scenario = Scenario(project, instance, f"{seed}{partition_by}", partition_by)
    project.run()
    assert not any(assert_agreement(project, instance))
    for _ in range(ROUNDS):
        for _ in range(scenario.random.choice([1, 1, 2])):
            scenario.change()
        scenario.observe()
        assert_agreement(project, instance)
        if scenario.random.random() < 0.8:
            should_be_fresh = scenario.run()
            in_ui = assert_agreement(project, instance)
            assert not (should_be_fresh and any(in_ui))
