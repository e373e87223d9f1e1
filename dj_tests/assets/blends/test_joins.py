import json

import pytest
from megatron.energon import prepare_metadataset
from megatron.energon.epathlib import EPath

from dj_assets.blends import leaves
from dj_tests.assets.blends.members import (
    BY_NAME,
    PAIR,
    metadataset,
    numbered,
    publish,
    refusal,
    several,
    theirs,
)
from dj_tests.loaders import energon, in_order

SPLITS = {"train": 0.7, "val": 0.3}


def pairs(path, split="train"):
    return [sample.texts for sample in in_order(path, split)]


def test_train_and_val_are_each_joined_by_id(project):
    datasets = numbered(project, "a", splits=SPLITS) | numbered(project, "b", range(54, -1, -1), splits=SPLITS)
    module, name = PAIR.split(":")
    join = {"join": ["a", "b"], "joiner": {"__module__": module, "__class__": name}}
    project.recipe(datasets, blends={"mix": {"train": join, "val": join}})
    project.build()
    for split in SPLITS:
        ids = list(project.samples("a", split))
        assert 10 < len(ids) < 45
        for file in (project.out / "mix.yaml", project.version("mix") / "mix.yaml"):
            assert pairs(file, split) == [(f"a {n}", f"b {n}") for n in ids]
    assert project.published() == project.published_from_nothing()


def test_a_join_by_name_gives_a_function_its_arguments_inside_a_blend(project):
    join = {"join": {"question": "b", "answer": "a"}, "joiner": BY_NAME, "subset": [1, 3], "subflavors": {"x": 1}}
    mix = publish(project, several(project, "abc", 4), {"blend_epochized": [join | {"repetitions": 2}, "c"]})
    drawn = sorted((sample.text, sample.__subflavors__) for sample in energon(mix) if "/" in sample.text)
    assert drawn == [(f"b {n} / a {n}", {"x": 1}) for n in (1, 1, 2, 2)]


def test_the_index_is_the_one_that_energon_would_prepare(project):
    datasets = (
        several(project, "ab") | numbered(project, "c", range(50, 3, -2)) | numbered(project, "d", range(0, 55, 3))
    )
    rules = {"a": "error", "b": "error", "c": "skip", "d": "none"}
    publish(project, datasets, {"join": [{"dataset": n, "nonmatch": r} for n, r in rules.items()], "joiner": PAIR})
    members = [{"path": str(project.version(name)), "nonmatch": rule} for name, rule in rules.items()]
    joiner = {"__module__": "absent", "__function__": "join"}
    prepare_metadataset(EPath(metadataset(project, "own.yaml", train={"join": members, "joiner": joiner})))
    [ours], [expected] = project.version("mix").glob("joins/*/*.bin"), project.folder.glob("own.yaml.cache/*.bin")
    assert ours.read_bytes() == expected.read_bytes()
    before = project.published()
    prepare_metadataset(EPath(project.out / "mix.yaml"))
    assert project.published() == before


def test_skip_leaves_a_sample_out_and_none_gives_the_joiner_none(project):
    datasets = numbered(project, "a", 6) | numbered(project, "b", [9, 4, 2, 1]) | numbered(project, "c", [2, 3])
    members = ["a", {"dataset": "b", "nonmatch": "skip"}, {"dataset": "c", "nonmatch": "none"}]
    mix = publish(project, datasets, {"join": members, "joiner": PAIR})
    assert pairs(mix) == [("a 1", "b 1", None), ("a 2", "b 2", "c 2"), ("a 4", "b 4", None)]
    assert "3 skipped for lack of b; 4 None for lack of c" in (project.version("mix") / "README.md").read_text()


@pytest.mark.parametrize("settings", [{}, {"shards": {"crude": True}}, {"vocabulary": {"bpe_size": 257}}])
def test_none_works_in_a_trainer_that_has_only_energon(project, settings):
    datasets = numbered(project, "a", 3) | numbered(project, "b", [1], **settings)
    publish(project, datasets, {"join": ["a", {"dataset": "b", "nonmatch": "none"}], "joiner": "__main__:join"})
    script = """
import sys
from megatron.energon import *
def join(a, b):
    return TextSample.derive_from(a, text=str(b is None))
config = WorkerConfig(rank=0, world_size=1, num_workers=1)
dataset = get_val_dataset("out/mix.yaml", split_part="train", batch_size=1, worker_config=config)
print([batch.text[0] for batch in get_loader(dataset)])
assert "dj_assets" not in sys.modules
"""
    said = project.shell("python", "-c", script)
    assert said.out.splitlines()[-1:] == ["['True', 'False', 'True']"], said.err


def test_exclusions_apply_on_both_sides_and_the_other_side_may_be_someone_elses(project):
    theirs(project.folder / "b", "b", 8, exclude=["part-0.tar/0", "part-1.tar/7"])
    members = [{"dataset": "a", "exclude": ["1", "2"]}, {"path": "b", "exclude": ["5"], "nonmatch": "skip"}]
    mix = publish(project, numbered(project, "a", 8), {"join": members, "joiner": PAIR})
    assert pairs(mix) == [(f"a {n}", f"b {n}") for n in (3, 4, 6)]


def test_datasets_from_one_source_need_no_id(project):
    project.write("a.jsonl", [{"text": " one "}, {"text": " two "}])
    datasets = {"a": {"source": "a.jsonl"}, "b": {"from": "a", "filter": ["normalize_whitespace"]}}
    assert pairs(publish(project, datasets, {"join": ["a", "b"], "joiner": PAIR})) == [
        (" one ", "one"),
        (" two ", "two"),
    ]


def test_keys_that_do_not_match_are_counted_with_examples(project):
    datasets = numbered(project, "a") | numbered(project, "b", 50) | numbered(project, "c", ["x", "y"])
    said = refusal(project, datasets, {"join": ["a", "b"], "joiner": PAIR})
    assert (
        'train.join[1]: 5 of the 55 keys in the split "train" of "a" are missing from "b": such as "50", "51", "52"'
        in said
    )
    said = refusal(project, datasets, {"join": ["a", {"dataset": "c", "nonmatch": "skip"}], "joiner": PAIR})
    assert 'none of the 55 keys in the split "train" of "a" is in "c"' in said
    assert 'such as "0", "1", "2", and it has "x", "y"' in said


def test_a_key_in_another_split_of_the_other_member_is_refused_even_with_skip(project):
    datasets = {}
    for name, held_out in (("a", [0]), ("b", [0, 1])):
        project.write(f"{name}/val.jsonl", [{"id": n, "text": name} for n in held_out])
        project.write(f"{name}/rest.jsonl", [{"id": n, "text": name} for n in range(len(held_out), 5)])
        datasets[name] = {"source": {"path": name, "id": "id"}, "splits": {"val": {"files": "val.*"}, "train": "rest"}}
    said = refusal(project, datasets, {"join": ["a", {"dataset": "b", "nonmatch": "skip"}], "joiner": PAIR})
    assert '1 of the 4 keys in the split "train" of "a" are in another split of "b": "1". Give both the same' in said


def test_a_new_weight_does_not_join_again(project, monkeypatch):
    datasets, join = several(project, "abc", 5), {"join": ["a", "b"], "joiner": PAIR}
    publish(project, datasets, {"blend": [join, "c"]}, mixed=True)
    monkeypatch.delattr(leaves, "write_join_index")
    mix = publish(project, datasets, {"blend": [join | {"weight": 3}, "c"]}, mixed=True)
    monkeypatch.undo()
    assert len(in_order(mix)) == 10
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize("module", ["their_trainer.samples", "__main__"])
def test_a_joiner_need_not_be_importable_here(project, module):
    publish(project, several(project, "ab", 3), {"join": ["a", "b"], "joiner": f"{module}.Pair"})
    said = project.cli("verify", "--json")
    assert said.code == 0
    [warning] = json.loads(said.out)["blends"]["mix"]["warnings"]
    assert f"{module}:Pair cannot be imported here" in warning
