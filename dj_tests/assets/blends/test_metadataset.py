"""Each word of Energon's MetadatasetV2, loaded by Energon."""

import gc
from collections import Counter
from itertools import islice

import pytest
from megatron.energon import Cooker, DefaultTaskEncoder, get_savable_loader, load_dataset, stateless

from dj_tests.assets.blends.members import (
    PAIR,
    metadataset,
    numbered,
    numbers,
    origins,
    publish,
    refusal,
    several,
)
from dj_tests.loaders import energon, in_order, training, worker_config


def leaves(path):
    return load_dataset(path).get_datasets(training=True, split_part="train", worker_config=worker_config()).datasets


def test_four_to_one_over_two_even_blends(project):
    train = {"blend": [{"dataset": "inner", "weight": 4}, {"blend": ["c", "d"]}]}
    mix = publish(project, several(project, "abcd"), train, inner={"train": {"blend": ["a", "b"]}})
    assert [leaf.weight for leaf in leaves(mix)] == pytest.approx([0.4, 0.4, 0.1, 0.1])
    drawn = origins(energon(mix, count=2000))
    assert [drawn[name] / 2000 for name in "abcd"] == pytest.approx([0.4, 0.4, 0.1, 0.1], abs=0.035)


def test_the_outer_subflavor_wins_and_values_keep_their_types(project):
    own = {"level": "inner", "n": 3, "rate": 0.5, "on": True, "odd": "e: #x\n'é'", "word": "yEs", "empty": ""}
    inner = {"train": {"blend": [{"dataset": "a", "subflavors": own}, "b"]}}
    mix = publish(
        project, several(project, "ab", 2), {"dataset": "inner", "subflavors": {"level": "outer"}}, inner=inner
    )
    found = {sample.text[0]: sample.__subflavors__ for sample in in_order(mix)}
    assert found == {"a": own | {"level": "outer"}, "b": {"level": "outer"}}


def test_a_quoted_subflavor_is_not_read_as_a_number(project):
    project.recipe(numbered(project, "a", 1))
    blend = "blends: {mix: {train: {dataset: a, subflavors: {x: '1e3', y: '007', z: [1, {k: '2'}]}}}}\n"
    project.write("recipe.yaml", project.path.read_text() + blend)
    project.build()
    assert in_order(project.out / "mix.yaml")[0].__subflavors__ == {"x": "1e3", "y": "007", "z": [1, {"k": "2"}]}


def test_multipliers_combine_as_in_energon(project):
    key = "shuffle_over_epochs_multiplier"
    members = [{"dataset": name, key: value} for name, value in zip("abc", (3, -1, None), strict=True)]
    mix = publish(
        project, several(project, "abc", 20), {"dataset": "inner", key: 2}, inner={"train": {"blend": members}}
    )
    assert [leaf.dataset.shuffle_over_epochs for leaf in leaves(mix)] == [6, -1, None]
    drawn = energon(mix, count=150, parallel_shard_iters=1)
    assert numbers(sample for sample in drawn if sample.text[0] == "c")[:20] == list(range(20))


@pytest.mark.parametrize(("repetitions", "expected"), [((2, 3), (110, 165)), ((0.7, 1.5), (38, 82))])
def test_an_epoch_has_each_members_repetitions(project, repetitions, expected):
    members = [{"dataset": name, "repetitions": each} for name, each in zip("ab", repetitions, strict=True)]
    epoch = energon(publish(project, several(project, "ab"), {"blend_epochized": members}))
    assert origins(epoch) == dict(zip("ab", expected, strict=True))
    assert len({sample.text for sample in epoch if sample.text[0] == "b"}) == 55
    assert f"An epoch has {sum(expected)} samples." in (project.version("mix") / "README.md").read_text()


def test_a_fraction_is_of_the_samples_that_are_not_excluded(project):
    members = [{"dataset": "a", "repetitions": 1.5, "exclude": list(map(str, range(0, 30, 2)))}, "b"]
    assert origins(energon(publish(project, several(project, "ab"), {"blend_epochized": members}))) == {
        "a": 60,
        "b": 55,
    }


def test_a_subset_lasts_through_the_epoch(project):
    datasets = numbered(project, "a", 1000) | numbered(project, "b", 100)
    epoch = energon(publish(project, datasets, {"blend_epochized": [{"dataset": "a", "subset": [505, 605]}, "b"]}))
    assert sorted(numbers(sample for sample in epoch if sample.text[0] == "a")) == list(range(505, 605))
    assert origins(epoch[:100])["a"] == pytest.approx(50, abs=15)


def test_nested_repetitions_multiply(project):
    inner = {"blend_epochized": [{"dataset": "a", "repetitions": 1.5}, "b"], "repetitions": 2}
    mix = publish(project, several(project, "abc", 10), {"blend_epochized": [inner, "c"]})
    assert origins(energon(mix)) == {"a": 30, "b": 20, "c": 10}


@pytest.mark.parametrize(
    ("subset", "expected"),
    [
        ({"range": [10, 20]}, range(10, 20)),
        ([50, "end"], range(50, 55)),
        (["20%", "80%"], range(11, 44)),
        (["50%", "end"], range(27, 55)),
    ],
)
def test_a_subset_takes_its_range(project, subset, expected):
    mix = publish(project, numbered(project, "a"), {"dataset": "a", "subset": subset})
    assert numbers(in_order(mix)) == list(expected)


def test_nested_subsets_compose_as_in_energon(project):
    ranges = {"a": ["25%", "75%"], "b": [7, 40], "c": ["0%", "100%"]}
    inner = {"blend": [{"dataset": name, "subset": each} for name, each in ranges.items()], "subset": ["10%", "90%"]}
    mix = publish(
        project, several(project, "abc"), {"dataset": "inner", "subset": ["33%", "70%"]}, inner={"train": inner}
    )
    members = [{"path": str(project.version(name)), "subset": {"range": each}} for name, each in ranges.items()]
    metadataset(project, "inner.yaml", train={"blend": members, "subset": {"range": ["10%", "90%"]}})
    by_hand = metadataset(project, "outer.yaml", train={"path": "inner.yaml", "subset": {"range": ["33%", "70%"]}})
    assert [sample.text for sample in in_order(mix)] == [sample.text for sample in in_order(by_hand)]
    assert origins(in_order(mix)) == {"a": 8, "b": 9, "c": 16}


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"subset": [10, 60]}, 'blend[1].subset: "a" has only 55 samples here'),
        ({"subset": ["0%", "1%"]}, 'blend[1]: no sample of the split "train" of "a" is left'),
        ({"exclude": ["0123.tar"]}, 'blend[1].exclude: it has no shard "0123.tar"'),
        ({"exclude": {"file": "absent.txt"}}, "blend[1].exclude.file: there is no file"),
        ({"dataset_config": "absent.yaml"}, "absent.yaml is missing"),
    ],
)
def test_what_only_the_data_shows_is_refused_with_the_recipes_line(project, member, message):
    said = refusal(project, several(project, "ab"), {"blend": ["b", {"dataset": "a"} | member]})
    assert message in said
    line = project.path.read_text().splitlines()[int(said.split(":")[1]) - 1]
    assert "dataset: a" in line or next(iter(member)) in line or "file:" in line


def test_an_epoch_must_end_and_must_have_each_member(project):
    datasets = several(project, "ab")
    endless = {"blend_epochized": ["a", {"dataset": "b", "shuffle_over_epochs_multiplier": -1}]}
    assert "the epoch would never end" in refusal(project, datasets, endless)
    rare = {"blend_epochized": ["a", {"dataset": "b", "repetitions": 0.01}]}
    assert '"b" has 55 samples, and 0.01 times that is not one' in refusal(project, datasets, rare)


def test_samples_and_shards_are_excluded_with_no_shard_rewritten(project):
    odd = ["x.y/z", "{a,b}", "é 1", "50%"]
    datasets = numbered(project, "a", [*range(30), *odd])
    publish(project, datasets, "a")
    second, last = project.shards("a")[1].name, project.shards("a")[2].name
    project.write("bad.txt", "\r\n".join([*odd[:2], "50%25", f"{last}/29", "", "gone"]))
    exclude = {"names": ["3", second], "file": "bad.txt"}
    project.recipe(datasets, blends={"mix": {"train": {"dataset": "a", "exclude": exclude}}})
    assert project.computed() == {"mix/publish": 1}
    assert "split_config" in (project.out / "mix.yaml").read_text()
    kept = [f"a {n}" for n in (0, 1, 2, *range(4, 10), *range(20, 29), "é 1")]
    assert [sample.text for sample in in_order(project.out / "mix.yaml")] == kept
    assert project.run()["blends"]["mix"]["splits"]["train"]["samples"] == len(kept)
    assert project.warnings()[0].endswith('mix.train.exclude: "a" has no sample for 1 of these, such as "gone".')
    project.write("bad.txt", "4\n")
    assert project.computed() == {"mix/publish": 1}
    assert project.published() == project.published_from_nothing()


def test_an_excluded_id_that_stays_in_the_data_is_warned_of_once_with_the_cause(project, model):
    datasets = several(project, "ab", 3, padding=". The river rose in the night." * 9) | {
        "packed": {"from": "a", "vocabulary": {"bpe_size": 260}, "shards": {"pack": 4}},
        "pairs": {"from": "a", "qa": {"model": "m"}},
        "pool": {"from": ["a", "b"]},
    }
    blends = {f"of_{name}": {"train": {"dataset": name, "exclude": ["1"]}} for name in ("packed", "pairs", "pool")}
    project.recipe(datasets, blends=blends | {"outer": {"train": "of_pool"}}, models={"m": model.settings})
    packed, pairs, pool = sorted(each.partition(".exclude: ")[2] for each in project.warnings() if ".exclude: " in each)
    assert "rows with these ids stay in" in packed
    assert "the pairs of documents with these ids stay in" in pairs
    assert 'as in "a-<id>"' in pool
    assert "a-1" in project.samples("pool")


def test_a_subset_is_cut_after_shards_are_excluded_and_before_samples_are(project):
    datasets = numbered(project, "a", 40)
    publish(project, datasets, "a")
    member = {"dataset": "a", "exclude": [project.shards("a")[0].name, "17", "39"], "subset": [5, 10]}
    assert numbers(in_order(publish(project, datasets, member))) == [15, 16, 18, 19]
    assert project.run()["blends"]["mix"]["splits"]["train"] == {"rows": 4, "samples": 4, "bytes": 16}


def test_a_cooker_reads_aux_datasets_and_folders(project):
    @stateless
    def cook(sample, notes, loose):
        key = sample["__key__"]
        return {"found": (sample["txt"], notes.get(f"{key}.txt"), loose.get(f"{key}.txt"))}

    class Encoder(DefaultTaskEncoder):
        cookers = (Cooker(cook),)

    for n in range(3):
        project.write(f"files/{n}.txt", f"file {n}")
    datasets = numbered(project, "a", 3, shards={"crude": True}) | numbered(project, "b", 3)
    mix = publish(project, datasets, {"dataset": "a", "aux": {"notes": "b", "loose": "filesystem://./files"}})
    found = [tuple(sample["found"]) for sample in in_order(mix, task_encoder=Encoder())]
    assert found == [(f"a {n}", f"b {n}", f"file {n}") for n in range(3)]
    assert project.cli("verify").code == 0


def test_a_dataset_config_loads_the_same_shards_another_way(project):
    project.write("as/numbers.py", "def load(raw):\n    return {'text': str(raw['json']['n'] * 2)}\n")
    config = "sample_type: {__module__: megatron.energon, __class__: TextSample}\n"
    project.write("as/numbers.yaml", config + "sample_loader: numbers.py:load\npart_filter: [json]\n")
    mix = publish(
        project, numbered(project, "a", 4), {"dataset": "a", "dataset_config": "as/numbers.yaml", "exclude": ["1"]}
    )
    assert [sample.text for sample in in_order(mix)] == ["0", "4", "6"]
    project.write("as/numbers.py", "def load(raw):\n    return {'text': str(raw['json']['n'] * 3)}\n")
    assert project.computed() == {"mix/publish": 1}
    assert [sample.text for sample in in_order(mix)] == ["0", "6", "9"]


def test_members_that_cannot_share_a_batch_are_refused_unless_the_trainer_says_so(project):
    datasets = numbered(project, "a", 3) | numbered(project, "b", 3, vocabulary={"bpe_size": 257})
    said = refusal(project, datasets, {"blend": ["a", "b"]})
    assert 'blend[1]: "b" loads as InterleavedSample of tokens and "a" as TextSample' in said
    project.recipe(datasets, blends={"mix": {"train": {"blend": ["a", "b"]}, "mixed_types": True}})
    project.build()
    types = Counter(type(sample).__name__ for sample in in_order(project.out / "mix.yaml"))
    assert types == {"TextSample": 3, "InterleavedSample": 3}

    code = (project.version("mix") / "README.md").read_text().partition("```python\n")[2].partition("```")[0]
    names = {}
    exec(code.replace('output = "out"', f"output = {str(project.out)!r}"), names)
    assert type(names["sample"]).__name__ in types


def test_tokens_of_two_vocabularies_are_warned_of(project):
    datasets = several(project, "ab", vocabulary={"bpe_size": 260})
    datasets["b"]["vocabulary"] = {"bpe_size": 258}
    publish(project, datasets, {"blend": ["a", "b"]})
    assert ['"b" has another vocabulary than "a"' in warning for warning in project.warnings()] == [True]
    datasets["b"]["vocabulary"] = {"from": "a"}
    publish(project, datasets, {"blend": ["a", "b"]})
    assert project.warnings() == []


@pytest.mark.parametrize("workers", [0, 2])
def test_a_restored_loader_goes_on_in_the_same_order(project, request, workers):
    gc.freeze()  # Each forked worker would collect garbage among all that earlier tests have imported.
    request.addfinalizer(gc.unfreeze)
    datasets = several(project, "abc")
    members = [
        {"dataset": "a", "exclude": ["5"], "subset": [0, 50]},
        {"join": ["b", "c"], "joiner": PAIR, "repetitions": 1.5},
    ]
    publish(project, datasets, {"blend_epochized": members}, mixed=True)
    pinned = project.version("mix") / "mix.yaml"

    def loader():
        dataset = training(pinned, workers=workers, shuffle_buffer_size=8, max_samples_per_sequence=4)
        return get_savable_loader(dataset, gc_collect_every_n_steps=0)

    def take(samples, count):
        return [(type(sample).__name__, sample.__key__) for sample in islice(samples, count)]

    first = loader()
    take(samples := iter(first), 47)
    state = first.save_state_rank()
    expected = take(samples, 120)
    publish(project, numbered(project, "a", 70) | {name: datasets[name] for name in "bc"}, "b")
    second = loader()
    second.restore_state_rank(state)
    assert take(iter(second), 120) == expected
    for each in (first, second) if workers else ():
        each._iterator._shutdown_workers()  # Left to the garbage collector, each takes five seconds.
