"""A blend's member can take one group of a dataset. Energon's own loader says what a trainer gets."""

import json
from collections import Counter

import pyarrow.parquet as pq
import pytest
from megatron.energon import Cooker, DefaultTaskEncoder, stateless

from dj_tests.assets.blends.members import PAIR, numbered, numbers, origins, publish, refusal
from dj_tests.assets.report.reading import report
from dj_tests.loaders import energon, in_order

LANGUAGES = ["en"] * 6 + ["de"] * 3 + ["no"]
GERMAN = [n for n in range(200) if LANGUAGES[n % 10] == "de"]
NORWEGIAN = [n for n in range(200) if LANGUAGES[n % 10] == "no"]


def text(n):
    language = LANGUAGES[n % 10]
    return f"{language} {n:03}" + " padding" * 3 * (language == "de")


@pytest.fixture
def web(project):
    """Its texts start with their language, and the German ones are five times as long."""
    for name, ids in {"a": range(100), "b": range(100, 200)}.items():
        project.write(f"data/{name}.jsonl", [{"id": n, "text": text(n), "lang": LANGUAGES[n % 10]} for n in ids])
    source = {"path": "data", "id": "id", "pack_under": 0}
    return {"web": {"source": source, "shards": {"group_by": "lang", "max_samples": 8}}}


def member(group, **settings):
    return {"dataset": "web", "group": group, **settings}


def summary(project):
    return json.loads((project.version("mix") / "mixture.json").read_text())["splits"]["train"]["members"]


def test_a_weighted_blend_gives_only_its_groups_in_their_shares(project, web):
    mix = publish(project, web, {"blend": [member("no", weight=3), member("de")]})
    drawn = origins(energon(mix, count=2000))
    assert drawn.keys() == {"no", "de"}
    assert drawn["no"] == pytest.approx(1500, abs=80)
    assert numbers(in_order(project.version("mix") / "mix.yaml")) == NORWEGIAN + GERMAN
    assert [(each["group"], each["rows"], each["notes"]) for each in summary(project)] == [
        ("no", 20, []),
        ("de", 60, []),
    ]
    assert "| web | no | train | 20 | 75.0% |" in (project.version("mix") / "README.md").read_text()
    assert "web group no" in report(project).at("at-mix-split-train").text
    assert project.published() == project.published_from_nothing()

    project.recipe(web, blends={"mix": {"train": {"blend": [member("no"), member("en")]}}})
    assert project.computed() == {"mix/publish": 1}


def test_sizes_are_those_of_the_group(project, web):
    publish(project, web, {"weigh_by": "bytes", "blend": [member("no"), member("de")]})
    assert [each["bytes"] for each in summary(project)] == [20 * 6, 60 * 30]
    assert [each["share"] for each in summary(project)] == pytest.approx([5 / 6, 1 / 6])
    publish(project, web, {"temperature": 2, "blend": [member("no"), member("en")]})
    shares = [each["share"] for each in summary(project)]
    assert shares[1] / shares[0] == pytest.approx(6**0.5)


def test_tokens_are_counted_by_group_even_when_packed(project, web):
    web["web"] |= {"vocabulary": {"bpe_size": 280}, "shards": {"group_by": "lang", "pack": 16}}
    publish(project, web, {"weigh_by": "tokens", "blend": [member("no"), member("de")]})
    tokens = Counter()
    for row in project.show():
        tokens[row["lang"]] += len(row["tokens"])
    assert [each["tokens"] for each in summary(project)] == [tokens["no"], tokens["de"]]


def test_a_budget_repeats_a_small_group_up_to_its_cap(project, web):
    blend = {"budget": {"samples": 160, "max_repetitions": 2}, "blend": [member("no"), member("en")]}
    assert origins(energon(publish(project, web, blend))) == {"no": 40, "en": 120}


def test_subset_and_exclude_apply_within_the_group(project, web):
    mix = publish(project, web, member("de", subset=["0%", "50%"], exclude=["6", "9"]))
    assert numbers(in_order(mix)) == GERMAN[1:30]
    assert [(each["samples"], each["bytes"], each["notes"]) for each in summary(project)] == [
        (29, 870, ["31 left out"])
    ]


def test_groups_nest_and_mix_with_whole_datasets(project, web):
    inner = {"train": {"blend_epochized": [member("no", repetitions=2), member("de", subset=[20, 30])]}}
    outer = {"blend_epochized": [{"dataset": "inner", "repetitions": 2}, "other"]}
    mix = publish(project, web | numbered(project, "other", 5), outer, inner=inner)
    assert origins(energon(mix)) == {"no": 80, "de": 20, "other": 5}


def test_either_side_of_a_join_can_be_a_group(project, web):
    datasets = web | numbered(project, "other", 200)
    mix = publish(project, datasets, {"join": [member("no"), "other"], "joiner": PAIR})
    assert [sample.texts for sample in in_order(mix)] == [(text(n), f"other {n}") for n in NORWEGIAN]
    mix = publish(project, datasets, {"join": ["other", member("de", nonmatch="skip")], "joiner": PAIR})
    assert [sample.texts for sample in in_order(mix)] == [(f"other {n}", text(n)) for n in GERMAN]
    assert project.cli("verify").code == 0


@stateless
def cook_with_aux(sample, other):
    other_text, _ = other[f"{sample['__key__']}.txt"]
    return {"texts": [sample["txt"], other_text]}


def test_a_group_can_have_aux_or_its_own_config(project, web):
    web["web"]["shards"]["crude"] = True
    datasets = web | numbered(project, "other", 200)
    mix = publish(project, datasets, member("no", aux={"other": "other"}))
    encoder = type("Encoder", (DefaultTaskEncoder,), {"cookers": [Cooker(cook_with_aux)]})()
    assert [each["texts"] for each in in_order(mix, task_encoder=encoder)] == [
        [text(n), f"other {n}"] for n in NORWEGIAN
    ]
    config = "sample_type: {__module__: megatron.energon, __class__: TextSample}\nfield_map: {text: txt}\n"
    project.write("text.yaml", config)
    assert numbers(in_order(publish(project, datasets, member("de", dataset_config="text.yaml")))) == GERMAN


def test_exported_rows_are_those_of_the_groups(project, web):
    export = {"formats": ["jsonl", "parquet"], "samples": 120}
    project.recipe(web, blends={"mix": {"train": {"blend": [member("no"), member("de")]}, "export": export}})
    project.build()
    lines = (project.version("mix") / "jsonl/train/00000.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    assert sorted(texts) == sorted(map(text, NORWEGIAN * 3 + GERMAN))
    assert pq.read_table(project.version("mix") / "parquet/train")["text"].to_pylist() == texts


def test_a_pinned_blend_survives_gc_and_verify_names_the_groups(project, web):
    blend = {"blend": [member("no", weight=3), member("de")]}
    publish(project, web, blend)
    verified = json.loads(project.cli("verify", "--json").out)["blends"]["mix"]
    members = verified["splits"]["train"]["members"]
    assert [(each["group"], each["requested"]) for each in members] == [("no", 0.75), ("de", 0.25)]
    assert verified["errors"] + verified["warnings"] == []
    said = project.cli("verify", "--workers", 30)
    assert ("web (no)" in said.out, 'the group "no" of "web" has 20 samples for 30' in said.err) == (True, True)

    assert project.cli("pin", "mix", "first").code == 0
    project.delete("data/a.jsonl")
    project.build()
    assert project.cli("gc", "--delete", "--keep", 1).code == 0
    assert numbers(in_order(project.out / "mix.first.yaml")) == NORWEGIAN + GERMAN


def test_a_group_is_named_by_any_spelling_of_its_value(project):
    values = [1.0, True, None, "/a/x", "/b/x", "{日本,語}"]
    project.write("data/a.jsonl", [{"text": f"row {n}", "kind": value} for n, value in enumerate(values)])
    datasets = {"web": {"source": "data", "shards": {"group_by": "kind"}}}
    for n, group in enumerate(["1.00", "True", "(missing)", *values[3:]]):
        assert numbers(in_order(publish(project, datasets, member(group)))) == [n]


def test_an_unknown_group_lists_those_that_exist(project, web):
    message = refusal(project, web, {"blend": [member("en"), member("fr")]})
    assert 'blends.mix.train.blend[1].group: "web" has no group "fr". Its groups are "de", "en", "no".' in message


def test_of_many_groups_the_largest_are_listed(project, web, monkeypatch):
    monkeypatch.setattr("dj_assets.blends.groups.GROUPS_LISTED", 2)
    assert 'The largest of its 3 groups are "de", "en".' in refusal(project, web, member("fr"))


def test_a_dataset_without_rows_has_no_groups(project, web):
    web["web"]["filter"] = [{"length": {"min_chars": 1000}}]
    assert '"web" has no group "en". It has no rows.' in refusal(project, web, member("en"))


def test_a_group_that_one_split_lacks_can_be_drawn_from_the_others(project, web):
    project.write("data/held.jsonl", [{"id": 200, "text": "en 200", "lang": "en"}])
    web["web"]["splits"] = {"val": {"files": "held.jsonl"}, "train": "rest"}
    message = refusal(project, web, member("de", split_part="val"))
    assert 'the group "de" of "web" has no samples in the split "val", only in "train".' in message
    project.recipe(web, blends={"mix": {"train": member("de"), "val": member("en")}})
    project.build()
    assert [numbers(in_order(project.out / "mix.yaml", split)) for split in ("train", "val")] == [GERMAN, [200]]


@pytest.mark.parametrize(
    ("blend", "message"),
    [
        ({"train": {"dataset": "plain", "group": "en"}}, 'train.group: "plain" has no groups.'),
        ({"train": {"dataset": "inner", "group": "en"}}, "train.group: this is for one dataset"),
        ({"train": {"path": "theirs", "group": "en"}}, "train.group: this goes beside dataset, and not beside path"),
        ({"train": {"blend": ["web"], "group": "en"}}, "train.group: this goes beside dataset"),
        ({"train": member(None)}, "train.group: write a value of the field. The rows that have none are in"),
        ({"train": member(["en", "de"])}, "train.group: write one value."),
        ({"train": {"blend": [member("en"), member("en", weight=2)]}}, 'the group "en" of "web" is named twice'),
        ({"train": member("en"), "export": "megatron"}, "export: Megatron's list takes whole splits."),
        (
            {"train": {"join": ["web", {"dataset": "plain", "group": "en"}], "joiner": PAIR}},
            'join[1].group: "plain" has no groups.',
        ),
    ],
)
def test_check_finds(project, web, blend, message):
    project.recipe(web | {"plain": {"from": "web"}}, blends={"mix": blend, "inner": {"train": "web"}})
    said = project.cli("check")
    assert said.code != 0
    assert message in said.err
