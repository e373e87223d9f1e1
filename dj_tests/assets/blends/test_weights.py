"""Weights by measured sizes, against what Energon then delivers."""

from collections import Counter

import pytest
import yaml

from dj_tests.assets.blends.members import PAIR, numbered, origins, publish, refusal, several, theirs
from dj_tests.loaders import energon, in_order

BYTES = {"bpe_size": 257, "append_eos": False}
"""A vocabulary in which each byte is a token."""


def sized(project, name, count, length, **settings):
    """So many texts of exactly this length."""
    project.write(f"{name}.jsonl", [{"text": f"{name} {n} ".ljust(length, "x")} for n in range(count)])
    return {name: {"source": f"{name}.jsonl"} | settings}


def factors(path):
    [(mode, members)] = yaml.safe_load(path.read_text())["splits"]["train"].items()
    return [member["weight" if mode == "blend" else "repetitions"] for member in members]


def test_weights_by_tokens_deliver_those_shares_of_the_tokens(project):
    datasets = sized(project, "a", 30, 100, vocabulary=BYTES)
    datasets |= sized(project, "b", 50, 10, vocabulary={"from": "a", "append_eos": False})
    mix = publish(project, datasets, {"blend": [{"dataset": "a", "weight": 3}, "b"], "weigh_by": "tokens"})
    assert factors(mix) == pytest.approx([3 / 13, 10 / 13])
    tokens = Counter()
    for sample in energon(mix, count=2000):
        tokens[len(sample.sequence[0])] += len(sample.sequence[0])
    assert tokens[100] / tokens.total() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("unit", ["tokens", "bytes"])
def test_a_subset_is_measured_and_not_taken_for_average(project, unit):
    project.write("a.jsonl", [{"id": n, "text": "x" * length} for n, length in enumerate([10, 30, 999, 5000])])
    settings = {"vocabulary": BYTES} if unit == "tokens" else {}
    datasets = {"a": {"source": {"path": "a.jsonl", "id": "id"}} | settings} | sized(project, "b", 3, 60, **settings)
    members = [{"dataset": "a", "subset": [0, 3], "exclude": ["2"]}, "b"]
    assert factors(publish(project, datasets, {"blend": members, "weigh_by": unit})) == pytest.approx([0.75, 0.25])


def test_an_inner_blend_weighs_what_one_draw_from_it_does(project):
    datasets = sized(project, "a", 9, 10) | sized(project, "b", 5, 70) | sized(project, "c", 7, 120)
    mix = publish(project, datasets, {"blend": [{"blend": ["a", "b"]}, "c"], "weigh_by": "bytes"})
    assert factors(mix) == pytest.approx([0.375, 0.375, 0.25])


def test_someone_elses_bytes_are_measured_and_tokens_can_be_stated(project):
    theirs(project.folder / "t", "t", 10)
    datasets = sized(project, "a", 5, 12)
    assert factors(publish(project, datasets, {"blend": [{"path": "t"}, "a"], "weigh_by": "bytes"})) == [0.8, 0.2]
    stated = [{"path": "t", "tokens": "1.2k", "subset": [0, 5]}, {"dataset": "a", "tokens": 200}]
    assert factors(publish(project, datasets, {"blend": stated, "weigh_by": "tokens"})) == [0.25, 0.75]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 1}, [0.9, 0.1]),
        ({"temperature": 2}, [0.75, 0.25]),
        ({"temperature": 1e9}, [0.5, 0.5]),
        ({"temperature": 2, "weigh_by": "bytes"}, [6 / 7, 1 / 7]),
    ],
)
def test_a_temperature_goes_from_the_members_sizes_towards_even_shares(project, settings, expected):
    datasets = sized(project, "a", 90, 10) | sized(project, "b", 10, 40)
    assert factors(publish(project, datasets, {"blend": ["a", "b"]} | settings)) == pytest.approx(expected)


def test_a_budget_is_one_epoch_and_what_the_cap_cuts_goes_to_the_others(project):
    datasets = sized(project, "a", 100, 100, vocabulary=BYTES)
    for name, count, length in (("b", 200, 10), ("c", 10, 50)):
        datasets |= sized(project, name, count, length, vocabulary={"from": "a", "append_eos": False})
    members = [{"dataset": "a", "weight": 2}, "b", "c"]
    mix = publish(project, datasets, {"blend": members, "budget": {"tokens": "12k", "max_repetitions": 3}})
    # c would need 6 passes for its 3,000 tokens. It gives 1,500, and a and b share the other 10,500 as 2:1.
    assert Counter(len(sample.sequence[0]) for sample in energon(mix)) == {100: 70, 10: 350, 50: 30}
    mix = publish(project, datasets, {"blend": members, "budget": {"tokens": "12k"}})
    assert factors(mix) == [0.6, 1.5, 6]


def test_a_dataset_that_comes_twice_is_one_against_the_cap(project):
    datasets = numbered(project, "a", 10) | numbered(project, "b", 100)
    members = [{"blend": ["a", "b"]}, "a"]
    mix = publish(project, datasets, {"blend": members, "budget": {"samples": 100, "max_repetitions": 3}})
    assert origins(energon(mix)) == {"a": 30, "b": 70}
    assert len(in_order(mix)) == 120


def test_the_cap_holds_for_samples_that_two_subsets_share(project):
    def halves(start):
        members = [{"dataset": "a", "subset": [0, 10]}, {"dataset": "a", "subset": [start, start + 10]}]
        return {"blend": members, "budget": {"samples": 40, "max_repetitions": 2}}

    datasets = numbered(project, "a", 20, shards={})
    said = refusal(project, datasets, halves(9))
    assert 'max_repetitions: some samples of "a" are in several members, and would come 4 times' in said
    assert Counter(sample.text for sample in energon(publish(project, datasets, halves(10)))) == {
        f"a {n}": 2 for n in range(20)
    }


def test_two_parts_of_a_join_each_count_with_their_own_size_in_a_budget(project):
    members = [{"join": ["a", "b"], "joiner": PAIR, "subset": subset} for subset in ([0, 4], [4, 20])]
    mix = publish(project, several(project, "ab", 20), {"blend": members, "budget": {"samples": 32}})
    assert factors(mix) == [4, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"budget": {"bytes": "1kB", "max_repetitions": 1.5}},
            "train.budget: the members hold 500 bytes, which 1.5 times over is 750 and not 1,000",
        ),
        ({"budget": {"tokens": "1B"}}, 'blend[0]: "a" has no count of tokens. Give it a vocabulary'),
        ({"temperature": 0.001}, 'blend[0]: the weight of "a" comes to 0'),
        ({"budget": {"samples": 9}, "shuffle_over_epochs_multiplier": 2}, "would lengthen the epoch past its budget"),
    ],
)
def test_what_cannot_be_met_is_refused(project, settings, message):
    datasets = sized(project, "a", 10, 10) | sized(project, "b", 40, 10)
    assert message in refusal(project, datasets, {"blend": ["a", "b"]} | settings)
