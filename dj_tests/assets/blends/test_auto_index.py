"""`shards.index: auto` gives a trainer what `true` gives, and writes the index only where something reads it."""

import pytest
import yaml
from megatron.energon import Cooker, DefaultTaskEncoder, cooker, stateless

from dj_resources.errors import UserError
from dj_tests.assets.blends.members import PAIR, numbers, origins, publish, refusal, several
from dj_tests.loaders import energon, in_order
from dj_tests.project import Project

AUTO = {"index": "auto"}
HALF = {"range": ["0%", "50%"]}


def indexed(project, names="abc"):
    return "".join(name for name in names if (project.version(name) / ".nv-meta/index.sqlite").exists())


def test_a_plain_blend_is_loaded_shown_and_verified_without_an_index(project):
    datasets = several(project, "ab", 6, shards=AUTO)
    mix = publish(project, datasets, {"blend_epochized": ["a", {"dataset": "b", "subset": HALF, "repetitions": 3}]})
    assert not list(project.out.rglob("index.*"))
    assert origins(energon(mix)) == {"a": 6, "b": 9}
    assert numbers(in_order(project.out / "a.yaml")) == list(range(6))
    assert project.texts(name="a")[0] == "a 0"
    assert project.cli("verify").code == 0


def test_a_join_that_is_added_later_gets_its_indexes_from_the_same_shards(project):
    datasets = several(project, "abc", 3, shards=AUTO)
    publish(project, datasets, {"blend": ["a", "b", "c"]})
    without_join = project.published()
    project.recipe(datasets, blends={"mix": {"train": {"join": ["a", "b"], "joiner": PAIR}}})
    assert "the need for index.sqlite changed" in project.cli("status").out
    assert set(project.computed()) == {"a/publish", "b/publish", "mix/export", "mix/publish"}
    assert indexed(project) == "ab"
    assert [pair.texts for pair in in_order(project.out / "mix.yaml")] == [(f"a {n}", f"b {n}") for n in range(3)]
    assert project.published() == project.published_from_nothing()
    publish(project, datasets, {"blend": ["a", "b", "c"]})
    assert project.published() == without_join


def test_an_exclusion_gets_an_index(project):
    mix = publish(project, several(project, "abc", 3, shards=AUTO), {"dataset": "b", "exclude": ["1"]})
    assert (indexed(project), numbers(in_order(mix))) == ("b", [0, 2])


def test_a_cooker_can_read_its_own_dataset_and_its_aux_by_key(project):
    @stateless
    @cooker(need_primary=True)
    def cook(sample, primary, notes):
        return {"found": (primary.get("0.txt"), notes.get(f"{sample['__key__']}.txt"))}

    class Encoder(DefaultTaskEncoder):
        cookers = (Cooker(cook),)

    datasets = several(project, "a", 2, shards=AUTO | {"crude": True}) | several(project, "bc", 2, shards=AUTO)
    mix = publish(project, datasets, {"dataset": "a", "aux": {"notes": "b"}})
    found = [tuple(sample["found"]) for sample in in_order(mix, task_encoder=Encoder())]
    assert (indexed(project), found) == ("ab", [("a 0", "b 0"), ("a 0", "b 1")])


def test_a_subset_that_is_weighed_by_size_gets_the_weight_that_it_has_with_an_index(project):
    def weights(shards):
        datasets = several(project, "abc", 4, shards=shards)
        project.write("a.jsonl", [{"id": n, "text": "a" * 10**n} for n in range(4)])
        train = {"weigh_by": "bytes", "blend": [{"dataset": "inner", "subset": HALF}, "c"]}
        mix = publish(project, datasets, train, inner={"train": {"blend": ["a", "b"]}})
        return [member["weight"] for member in yaml.safe_load(mix.read_text())["splits"]["train"]["blend"]]

    assert weights({"index": False}) != weights({"index": True}) == weights(AUTO)
    assert indexed(project) == "ab"


def test_a_blend_in_another_recipe_is_told_how_to_get_the_index(project):
    other = Project(project.folder / "other")
    other.recipe(several(other, "t", 3, shards=AUTO))
    other.build()
    theirs = str(other.version("t"))
    datasets = several(project, "a", 3, shards={"crude": True})
    for member in (
        {"path": theirs, "exclude": ["1"]},
        {"join": ["a", {"path": theirs}], "joiner": PAIR},
        {"dataset": "a", "aux": {"notes": theirs}},
        {"weigh_by": "bytes", "blend": [{"path": theirs}]},
    ):
        assert "set shards.index: true there" in refusal(project, datasets, member)


def test_any_other_value_is_refused(project):
    project.recipe(several(project, "a", 1, shards={"index": "maybe"}))
    with pytest.raises(UserError, match=r"shards\.index: write true, false or auto"):
        project.build()
